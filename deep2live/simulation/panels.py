"""Comparison panels: one row per case, with a line profile."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from deep2live.simulation.evaluation import Case, score


def draw_panels(cases: Sequence[Case], pixel_um: float, path: Path) -> None:
    column_count = len(cases[0].images) + 2
    figure = Figure(figsize=(2.3 * column_count + 1, 2.5 * len(cases)), layout="constrained")
    widths = [1] * (column_count - 1) + [1.5]
    grid = figure.subplots(len(cases), column_count, squeeze=False, width_ratios=widths)
    for case, (*pictures, profile) in zip(cases, grid, strict=True):
        row = int(case.truth.var(axis=1).argmax())
        position_um = [column * pixel_um for column in range(case.truth.shape[1])]
        profile.fill_between(position_um, case.truth[row], color="0.8", label="truth")
        for axes, image in zip(pictures, [case.truth, *case.images.values()], strict=True):
            # Each gets its own contrast: the fitted gain would all but black out a poor image.
            axes.imshow(
                image, cmap="gray", vmin=max(image.min(), 0), vmax=np.percentile(image, 99.95)
            )
            axes.set(xticks=[], yticks=[])
        pictures[0].axhline(row, color="gold", linewidth=0.7, linestyle=":")
        pictures[0].set_title("truth", fontsize=10)
        pictures[0].set_ylabel(f"{case.specimen}, {case.depth_sl:g} SL", parse_math=False)
        for axes, (method, image) in zip(pictures[1:], case.images.items(), strict=True):
            name = Path(method).name
            title = f"{name}: {score(image, case.truth).psnr_db:.1f} dB"
            axes.set_title(title, fontsize=10, parse_math=False)
            profile.plot(position_um, image[row], linewidth=0.9, label=name.replace("$", r"\$"))
        profile.set(xlabel="µm along the dotted line", ylim=(-0.1, 1.2))
    grid[0, -1].legend(fontsize=7)
    figure.savefig(path, dpi=90)
