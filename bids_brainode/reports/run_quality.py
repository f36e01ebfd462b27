"""A run's motion, carpets and connectome."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage

from bids_brainode.arrays import Floats, Integers
from bids_brainode.io.carpet import read_carpet
from bids_brainode.io.tables import read_connectome, read_table
from bids_brainode.io.timing import Timing
from bids_brainode.reports.connectomes import draw_connectomes, how_to_read
from bids_brainode.reports.drawing import BLUE, FLAGGED, INK, evenly
from bids_brainode.reports.page import Panel
from bids_brainode.reports.run import Run, legend_above, span_of, timed_canvas
from bids_brainode.reports.tables import counted

# Each trace's axis label, and the sidecar key of its threshold. Series input has none: another tool flagged it.
TRACES = {
    "framewise_displacement": ("FD (mm)", "FramewiseDisplacementThreshold"),
    "std_dvars": ("Std. DVARS", "DVARSThreshold"),
}
CAUSES = {
    "framewise_displacement": "for motion",
    "dvars": "for DVARS",
    "non_steady_state": "for non-steady state",
    "missing": "for lack of input",
}
CARPET_ROWS, CARPET_COLUMNS, CARPET_LEVELS, CARPET_SD = 150, 800, 16, 2


def motion(run: Run) -> Panel:
    flags = read_table(run.path("outliers"))
    traces = read_table(run.path("motion")) if run.has("motion") else pd.DataFrame()
    flagged = flags["outlier"].to_numpy(bool)
    causes = ", ".join(f"{flags[name].sum()} {why}" for name, why in CAUSES.items() if np.any(flags.get(name, 0)))
    finding = f"{flagged.sum()} of {counted(len(flags), 'volume')} flagged" + (f": {causes}." if causes else ".")
    if traces.empty and not flagged.any():
        return Panel(finding=f"{finding} The input has no motion traces.")
    # An excluded run has no series, and so no record of its volumes' times.
    timing = run.denoised[1] if run.has("denoised") else Timing(np.arange(1.0, len(flags) + 1), 1)
    figure, axes = timed_canvas(1.1 + 0.75 * traces.shape[1], traces.shape[1] or 1, span_of(timing))
    axes[-1].set_xlabel("Time (s)" if run.has("denoised") else "Volume")
    for ax in axes:
        _shade(ax, timing, np.flatnonzero(flagged))
    for ax, name in zip(axes, traces, strict=False):
        label, key = TRACES[name]
        ax.plot(timing.times, traces[name], color=BLUE, linewidth=1)
        if threshold := run.sidecar("outliers").get(key):
            ax.axhline(threshold, color=INK, linewidth=0.7, linestyle="--", label="Threshold")
        ax.set(ylabel=label, ylim=(0, None))
    legend_above(figure, axes[0])
    reading = "Shaded volumes were flagged, and their values were never used. "
    if traces.empty:
        axes[0].set(yticks=[], ylabel="Flags")
        return Panel(reading + "The input has no motion traces.", figure, finding=finding)
    reading += "FD is head motion since the previous volume, and DVARS the change in the image."
    return Panel(reading, figure, finding=finding)


def carpets(run: Run) -> Panel:
    (denoised, acquired), (signals, grid) = run.denoised, run.reconstructed
    rows = run.covered.index[evenly(len(run.covered), CARPET_ROWS)]
    if run.has("carpet"):
        title, before = "Before: region means, as acquired", read_carpet(run.path("carpet"))[:, rows]
    else:
        title, before = "Before: the input series, with missing samples in amber", _standardised(denoised[:, rows])
    figure, (upper, lower) = timed_canvas(3.9, 2, span_of(acquired))
    _carpet(upper, before, acquired, title)
    title = "After: denoised, filled and filtered" if run.is_filtered else "After: denoised and filled"
    image = _carpet(lower, _standardised(signals[:, rows]), grid, title)
    bar = figure.colorbar(image, figure.add_axes((0.935, 0.35, 0.011, 0.35)), ticks=[-CARPET_SD, 0, CARPET_SD])
    bar.set_label("Signal (SD)", labelpad=0)
    bar.outline.set_linewidth(0)
    thinned = f" {len(rows)} evenly spaced regions are drawn." * (len(rows) < len(run.covered))
    reading = (
        "Each row is a region. Sharp stripes across all rows are usually motion, and should be gone afterwards. "
        f"Long filled stretches look flat.{thinned}"
    )
    return Panel(reading, figure)


def connectome(run: Run) -> Panel:
    matrices = {"Reconstructed connectome": read_connectome(run.path("connectome"))}
    return Panel(how_to_read(run.regions), draw_connectomes(matrices, run.regions))


def _shade(ax: Axes, timing: Timing, volumes: Integers) -> None:
    stretches = [own for own in np.split(timing.times[volumes], np.flatnonzero(np.diff(volumes) > 1) + 1) if len(own)]
    bars = [(own[0] - timing.tr / 2, own[-1] - own[0] + timing.tr) for own in stretches]
    ax.broken_barh(bars, (0, 1), transform=ax.get_xaxis_transform(), color=FLAGGED, linewidth=0, label="Flagged")


def _standardised(signals: Floats) -> Floats:
    return (signals - np.nanmean(signals, 0)) / np.nanstd(signals, 0)


def _carpet(ax: Axes, scores: Floats, timing: Timing, title: str) -> AxesImage:
    """Each column of pixels shows the nearest of the (samples, regions), so that irregular times fall in place."""
    start, end = span_of(timing)
    columns = min(round((end - start) / timing.tr), CARPET_COLUMNS)
    moments = start + (np.arange(columns) + 0.5) * (end - start) / columns
    nearest = np.abs(moments[:, None] - timing.times).argmin(1)
    cells = np.where(np.abs(timing.times[nearest] - moments) < timing.tr, scores[nearest].T, np.nan)
    colours = colormaps["gray"].resampled(CARPET_LEVELS).with_extremes(bad=FLAGGED)
    ax.set(title=title, ylabel="Region", yticks=[])
    scale = Normalize(-CARPET_SD, CARPET_SD)
    return ax.imshow(cells, colours, scale, extent=(start, end, 1, 0), aspect="auto", interpolation="none")
