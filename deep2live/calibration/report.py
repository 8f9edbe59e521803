"""The picture that lets a user judge a calibration at a glance."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from deep2live.calibration.calibration import Calibration
from deep2live.calibration.geometry import pixels_per_mirror
from deep2live.calibration.quality import Quality


def draw_report(calibration: Calibration, quality: Quality, path: Path) -> None:
    figure = Figure(figsize=(13, 4), layout="constrained")
    whole, close, field, histogram = figure.subplots(1, 4)
    first, on_level = calibration.patterns[0], calibration.on_level
    top, left = (max(size // 2 - 24, 0) for size in calibration.shape)
    whole.imshow(first, cmap="gray")
    close.imshow(first[top : top + 48, left : left + 48], cmap="gray")
    figure.colorbar(field.imshow(on_level / on_level.max(), vmin=0, vmax=1), shrink=0.7)
    titles = [f"Pattern 1 of {calibration.count}", "Its centre", "Illumination"]
    for axes, title in zip((whole, close, field), titles, strict=True):
        axes.set(title=title, xticks=[], yticks=[])
    histogram.hist(
        (calibration.patterns[:8] / on_level).ravel(), 80, range=(-0.1, 1.6), color="0.3"
    )
    histogram.set(title="Two peaks mean sharp patterns", xlabel="counts / on level", yticks=[])

    known = calibration.provenance
    facts = ["Simulated"] * known.simulated + [f"{quality.on_counts:.0f} counts when on"]
    if known.counts_per_photon is not None:
        facts.append(f"{known.counts_per_photon:.3g} counts per photon")
    if known.read_noise_counts is not None:
        facts.append(f"read noise {known.read_noise_counts:.2g} counts")
    if known.mirror_to_sensor is not None:
        matrix = np.array(known.mirror_to_sensor)
        angle = np.degrees(np.arctan2(-matrix[0, 1], matrix[1, 1]))
        mirrored = ", mirrored" if np.linalg.det(matrix[:, :2]) < 0 else ""
        facts.append(f"{pixels_per_mirror(matrix):.3f} pixels per mirror at {angle:.1f}°{mirrored}")
    figure.suptitle(str(quality), color="darkorange" if quality.advice else "darkgreen")
    figure.supxlabel(" · ".join(facts), fontsize=10)
    figure.savefig(path, dpi=90)
