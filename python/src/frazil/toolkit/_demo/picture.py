"""The demo's picture: a slice for each slope, the training loss, and the held-out estimates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def save(
    path: Path,
    slopes: np.ndarray,
    examples: np.ndarray,
    losses: Sequence[float],
    estimates: np.ndarray,
) -> None:
    """`examples` and `estimates` have one row per slope."""
    figure = Figure(figsize=(11, 6), layout="constrained")
    rows = figure.add_gridspec(2, 1, height_ratios=[1, 2])
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])

    top.suptitle(r"Slices of Gaussian random fields with power spectrum $k^{-\beta}$")
    for index, (slope, example) in enumerate(zip(slopes, examples, strict=True)):
        axes = top.add_subplot(1, len(slopes), index + 1, title=rf"$\beta$ = {slope:g}")
        axes.imshow(example, cmap="RdBu_r", vmin=-3, vmax=3)
        axes.set_axis_off()

    axes = bottom.add_subplot(1, 2, 1, title="Training", xlabel="step", ylabel="RMS error")
    axes.semilogy(np.arange(1, len(losses) + 1), np.sqrt(losses), linewidth=1)

    axes = bottom.add_subplot(
        1, 2, 2, title="Held-out slices", xlabel=r"true $\beta$", ylabel=r"estimated $\beta$"
    )
    axes.plot(slopes, slopes, color="grey", linestyle="--", linewidth=1)
    axes.violinplot(list(estimates), positions=slopes, widths=0.35, showmedians=True)
    figure.savefig(path, dpi=110)
