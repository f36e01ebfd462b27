"""How a run was filled: a few regions' traces, and the self-check."""

import numpy as np

from bids_brainode.arrays import Mask
from bids_brainode.io.stored import read_timed
from bids_brainode.reports.drawing import BLUE, FLAGGED, GREY, VERMILION, canvas, short
from bids_brainode.reports.page import Panel
from bids_brainode.reports.run import Run, legend_above, timed_canvas
from bids_brainode.reports.tables import formatted
from bids_brainode.signal.grids import measured_share
from bids_brainode.signal.interpolation import Z_90

TRACED_REGIONS, TRACED_SAMPLES = 3, 240
METHODS = {"brainode": "BrainODE", "spline": "Cubic spline", "linear": "Straight line", "mean": "The region's mean"}


def traces(run: Run) -> Panel:
    (denoised, acquired), (signals, grid) = run.denoised, run.reconstructed
    sd, _ = read_timed(run.output, run.record, "uncertainty")
    # Spread over the atlas, and so not picked for how well they were filled.
    regions = run.covered.iloc[np.unique((np.arange(TRACED_REGIONS) + 0.5) * len(run.covered) // TRACED_REGIONS)]
    shares = [
        measured_share(denoised[:, [column]], acquired.times, acquired.tr, grid.times) for column in regions.index
    ]
    filled = np.column_stack(shares) < 0.5
    shown = _most_filled(filled)
    times = grid.times[shown]
    near = (acquired.times >= times[0]) & (acquired.times <= times[-1])
    figure, axes = timed_canvas(1 + 1.05 * len(regions), len(regions), (times[0] - grid.tr, times[-1] + grid.tr), 0.3)
    for ax, (column, name), own in zip(axes, regions["region"].items(), filled[shown].T, strict=True):
        measured, scale = denoised[:, column], np.nanstd(denoised[:, column])
        line = (signals[shown, column] - signals[:, column].mean()) / scale
        reach = Z_90 * sd[shown, column] / scale
        dots = (measured[near] - np.nanmean(measured)) / scale
        ax.plot(acquired.times[near], dots, "o", color=GREY, markersize=2.6, label="Measured")
        ax.plot(times, line, color=BLUE, label="Filtered" if run.is_filtered else "Series")
        if own.any():
            ax.plot(times[own], line[own], "o", color=VERMILION, markersize=3, label="Filled")
        if (banded := own & (reach > 0)).any():
            # A step for each sample, so that a lone one has a band too.
            edges = (times[:, None] + [-grid.tr / 2, grid.tr / 2]).ravel()
            low, high, where = (values.repeat(2) for values in (line - reach, line + reach, banded))
            ax.fill_between(edges, low, high, where, color=FLAGGED, linewidth=0, label="Uncertainty")
        ax.set(title=short(name, 40), ylabel="Signal (SD)", yticks=[-2, 0, 2])
    legend_above(figure, max(axes, key=lambda ax: len(ax.get_legend_handles_labels()[0])))
    reading = "Grey dots are measured samples, before filtering. The line is the final series. "
    if not filled.any():
        reading += "Nothing in these regions needed filling."
    elif run.record.settings["reconstruction"] == "brainode":
        reading += (
            "The band is as wide as each filled sample's 90% interval before filtering. It is drawn around the "
            "line for scale, and is not an interval for the line itself."
        )
    else:
        reading += f"A {run.record.settings['reconstruction']} fill has no estimate of its error, so there is no band."
    cut = len(times) < len(grid.times)
    return Panel(reading + f" The {TRACED_SAMPLES} samples with the most filling are drawn." * cut, figure)


def self_check(run: Run) -> Panel:
    quality, used = run.record.quality, run.record.settings["reconstruction"]
    errors = np.array([quality[f"selfcheck_{method}"] for method in METHODS], float)
    figure, (ax,) = canvas(1.55)
    labels = [title + " (used)" * (method == used) for method, title in METHODS.items()]
    bars = ax.barh(labels, errors, 0.65, color=[BLUE if method == used else GREY for method in METHODS])
    ax.bar_label(bars, fmt="%.2f", padding=4)
    ax.set(xlabel="Root mean squared error on the hidden volumes (SD)", ylabel="Fill")
    ax.invert_yaxis()
    finding = f"BrainODE's 90% interval held {formatted(quality['selfcheck_coverage90'], '.0%')} of the hidden samples."
    reading = (
        "Some kept volumes were hidden, and each method filled them. Shorter is better. In real, unfiltered BOLD, "
        "most of a missing volume cannot be predicted."
    )
    caution = "These series arrived low-passed, which flatters every method." * quality["prefiltered"]
    return Panel(reading, figure, finding=finding, caution=caution)


def _most_filled(filled: Mask) -> slice:
    """The stretch of (samples, regions) to draw."""
    length = min(TRACED_SAMPLES, len(filled))
    start = int(np.convolve(filled.sum(1), np.ones(length), "valid").argmax())
    return slice(start, start + length)
