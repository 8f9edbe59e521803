"""Time deep2live side by side with its alternatives. Run it on a quiet machine; it needs torch."""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deep2live import Reconstructor, networks
from deep2live.calibration.patterns import PatternDesign
from deep2live.errors import BackendError
from deep2live.reconstruction.backends import gpu_name
from deep2live.reconstruction.inputs import scale_frames
from deep2live.simulation.experiment import DEFOCUS_UM, Experiment

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from direct_forward import direct_counts, direct_photons


def median_ms(work, seconds=2.0):
    work()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


@torch.inference_mode()
def paper_ms(burst, dark, device):
    """The network alone in fp32, in whichever memory layout is faster."""
    frames, times = torch.from_numpy(scale_frames(burst, dark)[0])[None], []
    for layout in (torch.contiguous_format, torch.channels_last):
        network = networks.build("paper", len(burst)).eval().to(device, memory_format=layout)
        inputs = frames.to(memory_format=layout)
        times.append(
            median_ms(lambda network=network, inputs=inputs: network(inputs.to(device)).cpu())
        )
    return min(times)


def row(work, ours_ms, theirs_ms=None):
    against = f"{theirs_ms:.1f} | {theirs_ms / ours_ms:.1f}" if theirs_ms else " | "
    print(f"| {work} | {ours_ms:.2f} | {against} |", flush=True)


def reconstruction(count, side):
    experiment = Experiment(shape=(side, side), design=PatternDesign(count=count))
    burst, calibration = (
        next(experiment.fresh_specimens("dendrites", 0)).burst,
        experiment.calibration,
    )
    for backend in ["onnxruntime", *(["tensorrt", "torch-cuda"] if gpu_name() else [])]:
        try:
            ours_ms = median_ms(partial(Reconstructor(calibration, backend=backend), burst))
        except BackendError as error:
            print(error, file=sys.stderr)
            continue
        device = "cpu" if backend == "onnxruntime" else "cuda"
        theirs_ms = (
            paper_ms(burst, calibration.dark, device)
            if device == "cpu" or torch.cuda.is_available()
            else None
        )
        row(f"Burst to image, {count} x {side} x {side}, {backend}", ours_ms, theirs_ms)
    if (count, side) == (32, 256):
        row(
            "`deep-wavelet`, 32 x 256 x 256",
            median_ms(partial(Reconstructor(calibration, "deep-wavelet"), burst)),
        )


def simulation():
    rng, experiment = np.random.default_rng(0), Experiment()
    volume = experiment.draw("dendrites", rng).render(experiment.view)
    patterns = experiment.design.masks(experiment.shape, experiment.cell_px).astype(np.float32)

    def direct():
        photons = direct_photons(
            patterns, volume, experiment.optics, experiment.tissue, 4, DEFOCUS_UM
        )
        direct_counts(photons * 47 / photons.max(), experiment.rig.camera, rng)

    direct_ms = median_ms(direct)
    row(
        "Simulate 32 x 256 x 256 from 5 planes",
        median_ms(lambda: experiment.acquire(volume, rng)),
        direct_ms,
    )
    row(
        "The same, with a new rig each time",
        median_ms(lambda: Experiment().acquire(volume, rng)),
        direct_ms,
    )


if __name__ == "__main__":
    print(f"GPU: {gpu_name()}; torch {torch.__version__} on {torch.get_num_threads()} threads\n")
    print("| Work | deep2live, ms | Alternative, ms | Ratio |\n|---|---|---|---|")
    simulation()
    for count, side in [
        (32, 256),
        (32, 512),
        (32, 64),
        (32, 326),
        (8, 256),
        (256, 256),
    ]:
        reconstruction(count, side)
