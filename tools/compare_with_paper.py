"""Train the live network and the paper's variants on the same examples for the same time.

Prints their scores on specimens that none was trained on. Finished runs are kept in FOLDER.
"""

import argparse
from pathlib import Path

from deep2live.calibration.patterns import PatternDesign
from deep2live.reconstruction.model_file import Model
from deep2live.simulation.evaluation import evaluate, mean_score
from deep2live.simulation.experiment import Experiment
from deep2live.simulation.variety import Conditions
from deep2live.training.job import train_model
from deep2live.training.recipe import Recipe

RUNS = [
    ("live", "psnr-ssim"),
    ("paper", "kl"),
    ("plain", "kl"),
    ("paper", "mse"),
    ("paper", "rmsle"),
    ("paper", "smooth-l1"),
    ("live", "kl"),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="for each network")
    parser.add_argument("--side-px", type=int, default=128)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    # The paper trains one network per pattern set and depth, with half of the mirrors on.
    shape = (options.side_px, options.side_px)
    experiment = Experiment(depth_sl=4, shape=shape, design=PatternDesign(fill=0.5), cell_px=4)
    specimens = {name: name for name in ("beads", "dendrites", "vessels", "somata")}
    conditions = Conditions(
        list(specimens),
        (4, 4),
        (47, 47),
        experiment.calibration,
        experiment.optics,
        experiment.tissue,
        experiment.life,
    )
    print("| Network | Loss | Steps | PSNR, dB | SSIM |\n|---|---|---|---|---|")
    for architecture, loss in RUNS:
        path = options.folder / f"{architecture}-{loss}.onnx"
        if not path.exists():
            batch_px = options.batch * options.side_px**2
            recipe = Recipe(
                architecture=architecture, loss=loss, minutes=options.minutes, batch_px=batch_px
            )
            train_model(path, recipe, conditions, workers=options.workers)
        result = mean_score(
            [c.scores[str(path)] for c in evaluate(experiment, [path], specimens, 8)]
        )
        steps = Model.load(path).info.made_by["steps"]
        print(
            f"| {architecture} | {loss} | {steps} | {result.psnr_db:.1f} | {result.ssim:.2f} |",
            flush=True,
        )
