#!/bin/sh
# The work that needs an NVIDIA GPU, from a checkout with the dependencies of .[test,train,gpu].
#   tools/on_gpu.sh check    FOLDER            test and time both GPU back ends
#   tools/on_gpu.sh train    FOLDER [MINUTES]  fine-tune the shipped model
#   tools/on_gpu.sh volume   FOLDER [MINUTES]  fine-tune the z-stack model, and train its paper's network
#   tools/on_gpu.sh baseline FOLDER [MINUTES]  train the paper's networks at full size, each that long
# Training resumes from the checkpoints in FOLDER, so it can be done in short turns.
set -eu
folder=${2:?give a task and an output folder}
workers=$(($(nproc) - 1))
mkdir -p "$folder"
nvidia-smi --query-gpu=name,driver_version --format=csv | tee "$folder/gpu.txt"
case $1 in
check)
  python -m pytest tests/reconstruction/test_backends.py 2>&1 | tee "$folder/tests.txt"
  python -m deep2live bench --only bursts 2>&1 | tee "$folder/bench.txt"
  ;;
train)
  OMP_NUM_THREADS=1 python -m deep2live train -o "$folder/deep2live.onnx" --minutes "${3:-8}" \
    --fine-tune deep2live --learning-rate 0.0005 --batch-px 524288 --workers "$workers" --seed 1
  python -m deep2live evaluate --method deep2live --method "$folder/deep2live.onnx" | tee "$folder/scores.txt"
  ;;
volume)
  OMP_NUM_THREADS=1 sh tools/train_volume_model.sh -o "$folder/volume.onnx" --minutes "${3:-4}" \
    --fine-tune deep2live --learning-rate 0.0005 --batch-px 3276800 --workers "$workers" --seed 1
  OMP_NUM_THREADS=1 python -m deep2live train -o "$folder/volume-paper.onnx" --minutes "${3:-4}" \
    --architecture volume-paper --workers "$workers"
  ;;
baseline)
  OMP_NUM_THREADS=1 python tools/compare_with_paper.py "$folder/baseline" --minutes "${3:-8}" \
    --side-px 256 --batch 10 --workers "$workers" | tee "$folder/baseline.md"
  ;;
*) echo "Choose check, train, volume or baseline." >&2 && exit 2 ;;
esac
