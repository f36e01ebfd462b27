"""One run's stored files, and the panels on its quality: motion, carpets, filled samples, self-check and connectome."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.io.derivatives import read_carpet, read_regions, read_run, read_timeseries
from bids_brainode.io.files import read_json
from bids_brainode.io.records import Record
from bids_brainode.io.tables import read_connectome, read_table
from bids_brainode.io.timing import Timing
from bids_brainode.reports.drawing import (
    AMBER,
    BLUE,
    GREY,
    INK,
    VERMILION,
    WIDTH,
    by_network,
    canvas,
    connectome_caption,
    draw_connectomes,
    evenly,
    short,
)
from bids_brainode.reports.page import Panel
from bids_brainode.reports.tables import counted, formatted
from bids_brainode.signal.confounds import UNFILTERED
from bids_brainode.signal.resampling import Z_90, measured_share
from bids_brainode.timeseries import TimeSeries

# Each trace's axis label, and the sidecar key of its threshold. Series input has none: another tool censored it.
TRACES = {
    "framewise_displacement": ("FD (mm)", "FramewiseDisplacementThreshold"),
    "std_dvars": ("Std. DVARS", "DVARSThreshold"),
}
CAUSES = {
    "framewise_displacement": "for motion",
    "dvars": "for DVARS",
    "non_steady_state": "for non-steady state",
    "missing": "missing in the input",
    "neighbour": "next to a jolt",
    "short_stretch": "in short stretches",
}
CARPET_ROWS, CARPET_COLUMNS, CARPET_LEVELS, CARPET_SD = 150, 800, 16, 2
TRACED_REGIONS, TRACED_SAMPLES = 3, 240
METHODS = {
    "brainode": "BrainODE",
    "spline": "Cubic spline",
    "linear": "Linear interpolation",
    "mean": "The region's mean",
}


@dataclass(frozen=True)
class Run:
    output: Path
    record: Record

    def path(self, kind: str) -> Path:
        return self.output / self.record.file(kind)

    def sidecar(self, kind: str) -> dict[str, Any]:
        return read_json(self.path(kind).with_suffix(".json"))

    def has(self, kind: str) -> bool:
        return self.record.file(kind).as_posix() in self.record.files

    @cached_property
    def is_filtered(self) -> bool:
        return bool(self.sidecar("reconstructed")["SoftwareFilters"] != "n/a")

    @cached_property
    def regions(self) -> pd.DataFrame:
        return read_regions(self.output, self.record)

    @cached_property
    def covered(self) -> pd.DataFrame:
        """The covered regions by network. The index gives their columns in the series."""
        return by_network(self.regions[self.regions["covered"] == 1])

    @cached_property
    def denoised(self) -> TimeSeries:
        return read_run(self.output, self.record, "denoised")

    @cached_property
    def reconstructed(self) -> TimeSeries:
        return read_run(self.output, self.record, "reconstructed")


def span_of(timing: Timing | TimeSeries) -> tuple[float, float]:
    return timing.times[0] - timing.tr / 2, timing.times[-1] + timing.tr / 2


def timed_canvas(height: float, rows: int, span: tuple[float, float], gap: float = 0.2) -> tuple[Figure, list[Axes]]:
    """Axes above one another over `span` seconds. Fixed margins line up a moment from one figure to the next."""
    figure = Figure((WIDTH, height))
    margins = {"left": 0.075, "right": 0.92, "bottom": 0.45 / height, "top": 1 - 0.3 / height, "hspace": gap}
    axes = list(figure.subplots(rows, squeeze=False, gridspec_kw=margins).flat)
    for ax in axes:
        ax.set_xlim(span)
    for ax in axes[:-1]:
        ax.set_xticks([])
    axes[-1].set_xlabel("Time (s)")
    return figure, axes


def legend_above(figure: Figure, ax: Axes) -> None:
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="upper right", bbox_to_anchor=(0.925, 1), ncols=4, borderaxespad=0)


def motion(run: Run) -> Panel:
    outliers = read_table(run.path("outliers"))
    traces = read_table(run.path("motion")) if run.has("motion") else pd.DataFrame()
    unfiltered = traces.pop(UNFILTERED) if UNFILTERED in traces else None
    censored = outliers["outlier"].to_numpy(bool)
    causes = ", ".join(f"{outliers[name].sum()} {why}" for name, why in CAUSES.items() if np.any(outliers.get(name, 0)))
    finding = f"{censored.sum()} of {counted(len(outliers), 'volume')} censored" + (f": {causes}." if causes else ".")
    if traces.empty and not censored.any():
        return Panel(finding=f"{finding} The input has no motion traces.")
    # An excluded run has no series, and so no record of its volumes' times.
    timing = run.denoised if run.has("denoised") else Timing(np.arange(1.0, len(outliers) + 1), 1)
    figure, axes = timed_canvas(1.1 + 0.75 * traces.shape[1], traces.shape[1] or 1, span_of(timing))
    axes[-1].set_xlabel("Time (s)" if run.has("denoised") else "Volume")
    for ax in axes:
        _shade(ax, timing, np.flatnonzero(censored))
    for ax, name in zip(axes, traces, strict=False):
        label, key = TRACES[name]
        if unfiltered is not None and name == "framewise_displacement":
            ax.plot(timing.times, unfiltered, color=GREY, linewidth=0.5, label="With breathing")
        ax.plot(timing.times, traces[name], color=BLUE, linewidth=1)
        if threshold := run.sidecar("outliers").get(key):
            ax.axhline(threshold, color=INK, linewidth=0.7, linestyle="--", label="Threshold")
        # One large jolt would flatten the breathing and the threshold.
        top = 5 * threshold if threshold and unfiltered is not None else np.inf
        ax.set(ylabel=label, ylim=(0, top if traces[name].max() > top else None))
    legend_above(figure, axes[0])
    reading = "Shaded volumes were censored: their values were never used. "
    if traces.empty:
        axes[0].set(yticks=[], ylabel="Censored")
        return Panel(reading + "The input has no motion traces.", figure, finding=finding)
    reading += "FD is framewise displacement, and DVARS the change in the image since the previous volume."
    return Panel(reading, figure, finding=finding)


def carpets(run: Run) -> Panel:
    acquired, grid = run.denoised, run.reconstructed
    denoised, signals = acquired.values, grid.values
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
    matrices = {"Reconstructed connectome": read_connectome(run.path("pearson"))}
    if run.has("broadband"):
        matrices["Broadband connectome"] = read_connectome(run.path("broadband"))
    return Panel(connectome_caption(run.regions), draw_connectomes(matrices, run.regions))


def _shade(ax: Axes, timing: Timing | TimeSeries, volumes: Integers) -> None:
    stretches = [own for own in np.split(timing.times[volumes], np.flatnonzero(np.diff(volumes) > 1) + 1) if len(own)]
    bars = [(own[0] - timing.tr / 2, own[-1] - own[0] + timing.tr) for own in stretches]
    ax.broken_barh(bars, (0, 1), transform=ax.get_xaxis_transform(), color=AMBER, linewidth=0, label="Censored")


def _standardised(signals: Floats) -> Floats:
    return (signals - np.nanmean(signals, 0)) / np.nanstd(signals, 0)


def _carpet(ax: Axes, scores: Floats, timing: Timing | TimeSeries, title: str) -> AxesImage:
    """Each column of pixels shows the nearest of the (samples, regions), so that irregular times fall in place."""
    start, end = span_of(timing)
    columns = min(round((end - start) / timing.tr), CARPET_COLUMNS)
    moments = start + (np.arange(columns) + 0.5) * (end - start) / columns
    nearest = np.abs(moments[:, None] - timing.times).argmin(1)
    cells = np.where(np.abs(timing.times[nearest] - moments) < timing.tr, scores[nearest].T, np.nan)
    colours = colormaps["gray"].resampled(CARPET_LEVELS).with_extremes(bad=AMBER)
    ax.set(title=title, ylabel="Region", yticks=[])
    scale = Normalize(-CARPET_SD, CARPET_SD)
    return ax.imshow(cells, colours, scale, extent=(start, end, 1, 0), aspect="auto", interpolation="none")


def traces(run: Run) -> Panel:
    acquired, grid = run.denoised, run.reconstructed
    denoised, signals = acquired.values, grid.values
    sd = read_timeseries(run.path("uncertainty"), run.regions).values
    # Spread over the atlas, and so not picked for how well they were filled.
    regions = run.covered.iloc[np.unique((np.arange(TRACED_REGIONS) + 0.5) * len(run.covered) // TRACED_REGIONS)]
    shares = [
        measured_share(1.0 - np.isnan(denoised[:, column]), acquired.times, acquired.tr, grid.times)
        for column in regions.index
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
            ax.fill_between(edges, low, high, where, color=AMBER, linewidth=0, label="Uncertainty")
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
    errors = np.array([getattr(quality, f"selfcheck_{method}") for method in METHODS], float)
    figure, (ax,) = canvas(1.55)
    labels = [title + " (used)" * (method == used) for method, title in METHODS.items()]
    bars = ax.barh(labels, errors, 0.65, color=[BLUE if method == used else GREY for method in METHODS])
    ax.bar_label(bars, fmt="%.2f", padding=4)
    ax.set(xlabel="RMSE on the hidden volumes (SD)", ylabel="Method")
    ax.invert_yaxis()
    finding = f"BrainODE's 90% interval covered {formatted(quality.selfcheck_coverage90, '.0%')} of the hidden samples."
    reading = (
        "Some kept volumes were hidden, and each method filled them. Lower is better. In real, unfiltered BOLD, "
        "most of a missing volume cannot be predicted."
    )
    caution = "The series were already filtered, so these errors look smaller than they are." * quality.prefiltered
    return Panel(reading, figure, finding=finding, caution=caution)


def _most_filled(filled: Mask) -> slice:
    """The stretch of (samples, regions) to draw."""
    length = min(TRACED_SAMPLES, len(filled))
    start = int(np.convolve(filled.sum(1), np.ones(length), "valid").argmax())
    return slice(start, start + length)
