"""Time the simulator against the forward model written out directly in numpy."""

import sys
from pathlib import Path

import numpy as np

from deep2live.bench.rows import HEADER, Row, median_ms
from deep2live.simulation.experiment import DEFOCUS_UM, Experiment

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from direct_forward import direct_counts, direct_photons

if __name__ == "__main__":
    rng, experiment = np.random.default_rng(0), Experiment()
    drawn = experiment.draw("dendrites", rng)
    volume, living = drawn.render(experiment.view), experiment.bring_to_life(drawn)
    patterns = experiment.design.masks(experiment.shape, experiment.cell_px).astype(np.float32)

    def direct():
        physics = experiment.optics, experiment.tissue
        photons = direct_photons(patterns, volume, *physics, 4, DEFOCUS_UM)
        direct_counts(photons * 47 / photons.max(), experiment.rig.camera, rng)

    works = [lambda: experiment.acquire(living, rng), lambda: Experiment().acquire(living, rng)]
    same_ms, fresh_ms, direct_ms = median_ms([*works, direct], 6)
    print(HEADER)
    print(Row("Simulate 32 x 256 x 256 from 5 planes", same_ms, "ms", direct_ms))
    print(Row("The same, with a new rig each time", fresh_ms, "ms", direct_ms))
