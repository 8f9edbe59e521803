"""Score pattern designs with the shipped model, at one laser power.

A DMD discards the light of its off mirrors, so every design gets the same light per on mirror:
the power at which half-on 4-pixel cells give the paper's peak photon count.
"""

import argparse
from dataclasses import replace

import numpy as np

from deep2live import Reconstructor
from deep2live.calibration.patterns import PatternDesign
from deep2live.simulation.evaluation import score
from deep2live.simulation.experiment import Experiment

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--cells-px", type=int, nargs="+", default=[2, 3, 4, 6, 8])
    options = parser.parse_args()

    rng = np.random.default_rng(5)
    scenes = []
    for depth_sl in (2, 4, 6):
        usual = Experiment(depth_sl, shape=(192, 192), design=PatternDesign(fill=0.5), cell_px=4)
        kinds = ("beads", "dendrites", "vessels", "somata", "organelles")
        volumes = [usual.bring_to_life(usual.draw(kind, rng)) for kind in kinds]
        scenes.append((usual, [(v, usual.acquire(v, rng).photons_per_unit) for v in volumes]))

    print("| Patterns | Kind | Fill |", " | ".join(f"{cell} px" for cell in options.cells_px), "|")
    print("|---" * (3 + len(options.cells_px)) + "|")
    for count in options.counts:
        for kind, fill in [("hadamard", 0.5), *(("balanced", f) for f in (0.5, 0.25, 0.125))]:
            row = []
            for cell_px in options.cells_px:
                design, psnr_db = PatternDesign(kind=kind, count=count, fill=fill), []
                for usual, volumes in scenes:
                    experiment = replace(usual, design=design, cell_px=cell_px)
                    reconstruct = Reconstructor(experiment.calibration)
                    for volume, power in volumes:
                        shot = experiment.acquire(volume, rng, power)
                        psnr_db.append(score(reconstruct(shot.burst), shot.truth).psnr_db)
                row.append(f"{np.mean(psnr_db):.1f}")
            print(f"| {count} | {kind} | {fill} |", " | ".join(row), "|", flush=True)
