#!/bin/sh
# The work that needs an NVIDIA GPU, from a checkout with the dependencies of .[test,train,gpu].
#   tools/on_gpu.sh check    FOLDER            test and time the GPU back ends, with nothing else running
#   tools/on_gpu.sh train    FOLDER [MINUTES]  train the shipped model further
#   tools/on_gpu.sh volume   FOLDER [MINUTES]  train the z-stack model further
#   tools/on_gpu.sh baseline FOLDER [MINUTES]  train the paper's network, and score it
# The defaults are for 16 cores and 80 GB of GPU memory, with the last three side by side. WORKERS
# overrides their share of the cores. An interrupted task goes on from its checkpoint in FOLDER.
set -eu
folder=${2:?give a task and an output folder}
mkdir -p "$folder"
nvidia-smi --query-gpu=name,driver_version --format=csv | tee "$folder/gpu.txt"
if [ "$1" != check ]; then
  export OMP_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1
fi
case $1 in
check)
  python -m pytest tests/reconstruction/test_backends.py tests/training 2>&1 | tee "$folder/tests.txt"
  python -m deep2live bench --only bursts 2>&1 | tee "$folder/bench.txt"
  ;;
train)
  python -m deep2live train -o "$folder/deep2live.onnx" --minutes "${3:-14}" --fine-tune deep2live \
    --learning-rate 0.0008 --batch-px 524288 --reuse 48 --workers "${WORKERS:-11}" --seed 1
  ;;
volume)
  python -m deep2live train -o "$folder/volume.onnx" --minutes "${3:-5}" --fine-tune deep2live \
    --architecture volume --learning-rate 0.0007 --batch-px 1638400 --reuse 80 \
    --workers "${WORKERS:-3}" --seed 1
  ;;
baseline)
  set -- python tools/compare_with_paper.py "$folder/baseline" paper:kl --workers "${WORKERS:-4}" \
    --minutes "${3:-7}"
  "$@" --bursts 0
  "$@" --awake --minutes "${AWAKE_MINUTES:-3}" | tee "$folder/baseline.md"
  ;;
*) echo "Choose check, train, volume or baseline." >&2 && exit 2 ;;
esac
