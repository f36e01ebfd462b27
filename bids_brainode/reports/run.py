"""One run's stored files, each read once, and the clock that its figures share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_brainode.arrays import Floats
from bids_brainode.io.files import read_json
from bids_brainode.io.records import Record
from bids_brainode.io.stored import read_regions, read_timed
from bids_brainode.io.timing import Timing
from bids_brainode.reports.connectomes import by_network
from bids_brainode.reports.drawing import WIDTH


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
    def denoised(self) -> tuple[Floats, Timing]:
        return read_timed(self.output, self.record, "denoised")

    @cached_property
    def reconstructed(self) -> tuple[Floats, Timing]:
        return read_timed(self.output, self.record, "reconstructed")


def span_of(timing: Timing) -> tuple[float, float]:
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
