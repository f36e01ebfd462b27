"""A person's runs, standardised and laid end to end, and the windows that are scanned in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.design import Design
from bids_brainode.timeseries import TimeSeries

# Faster series are averaged down towards this step, which loses nothing of the BOLD band.
STEP_SECONDS = 2.0
FEWEST_SAMPLES, FEWEST_REGIONS = 10, 4
# Shorter windows are mostly noise.
SHORTEST_WINDOW = 100.0
WINDOW_GROWTH = 1.6
WINDOW_STRIDE = 0.5
LEAST_MEASURED = 0.5


class Amount(NamedTuple):
    """How much data a person has."""

    seconds_kept: float
    share_filled: float
    runs: int


@dataclass(frozen=True)
class Recording:
    """The pooled runs of one person.

    Attributes
    ----------
    signals : (samples, regions)
        Zero mean and unit variance in each run, and 0 where not covered.
    covered : (regions,)
        The regions that every run has.
    run, onsets, durations, measured : (samples,)
        Each sample's run, its start in that run and its length in seconds, and the share that was measured.
    """

    signals: Floats
    covered: Mask
    run: Integers
    onsets: Floats
    durations: Floats
    measured: Floats

    @property
    def amount(self) -> Amount:
        filled = np.average(1 - self.measured, weights=self.durations)
        return Amount(float(self.durations @ self.measured), float(filled), int(self.run[-1]) + 1)

    def correlation(self) -> Floats:
        """(regions, regions), with zeros in the rows and columns of what is not covered."""
        return self.signals.T @ self.signals / len(self.signals)


def standardise(signals: Floats) -> Floats:
    """Give each column zero mean and unit variance. A constant one becomes 0."""
    centred = signals - signals.mean(0)
    spread = centred.std(0)
    return centred / np.where(spread > 0, spread, 1)


def pool_runs(name: str, scans: Sequence[TimeSeries], wanted: Mask) -> Recording:
    """Pool the runs of the person called `name`, in those of the `wanted` (regions,) that they cover."""
    if not scans:
        raise InputError(f"{name} has no run to score. Leave them out of the study.")
    covered = wanted.copy()
    for scan in scans:
        samples, width = scan.values.shape
        if width != len(wanted):
            raise InputError(f"A run of {name} has {width} regions, not {len(wanted)}. Use one atlas for everyone.")
        if samples < FEWEST_SAMPLES or not scan.measured.any():
            raise InputError(f"A run of {name} has too little data to score ({samples} samples). Raise --min-time.")
        covered &= np.isfinite(scan.values).all(0) & (scan.values != scan.values[0]).any(0)
    if covered.sum() < FEWEST_REGIONS:
        raise InputError(
            f"Only {covered.sum()} regions are covered in all runs of {name}. Leave them out of the study."
        )
    runs = [_coarsen(scan, covered, number) for number, scan in enumerate(scans)]
    signals, run, onsets, durations, measured = (np.concatenate(part) for part in zip(*runs, strict=True))
    return Recording(signals, covered, run, onsets, durations, measured)


def _coarsen(scan: TimeSeries, covered: Mask, number: int) -> tuple[Floats, Integers, Floats, Floats, Floats]:
    samples = len(scan.times)
    step = float(scan.times[-1] - scan.times[0]) / (samples - 1)
    starts = np.arange(0, samples, max(1, int(STEP_SECONDS / step + 1e-6)))
    counts = np.diff(starts, append=samples)
    signals = np.add.reduceat(np.where(covered, scan.values, 0.0), starts) / counts[:, None]
    measured = np.add.reduceat(scan.measured.astype(float), starts) / counts
    run = np.full(len(starts), number)
    return standardise(signals).astype(np.float32), run, scan.times[starts], counts * step, measured


def windows_by_length(recording: Recording) -> dict[float, list[slice]]:
    """The stretches of single runs to scan, keyed by nominal seconds; whole runs have an infinite key.

    Mostly reconstructed stretches are left out, and so is a whole run that is the whole recording.
    """
    windows: dict[float, list[slice]] = {}
    runs = recording.amount.runs
    for number in range(runs):
        first, last = np.searchsorted(recording.run, [number, number + 1]).tolist()
        seconds = SHORTEST_WINDOW
        while (length := round(seconds / recording.durations[first])) < 0.8 * (last - first):
            count = 1 + int(np.ceil((last - first - length) / (WINDOW_STRIDE * length)))
            starts = np.linspace(first, last - length, count).round().astype(int).tolist()
            windows.setdefault(seconds, []).extend(slice(start, start + length) for start in starts)
            seconds *= WINDOW_GROWTH
        if runs > 1:
            windows.setdefault(np.inf, []).append(slice(first, last))
    usable = {
        seconds: [window for window in spans if recording.measured[window].mean() >= LEAST_MEASURED]
        for seconds, spans in windows.items()
    }
    return {seconds: spans for seconds, spans in usable.items() if spans}


MIN_SAMPLES = 8


def window_lengths(samples: int, tr: float, design: Design) -> list[int]:
    """The distinct lengths in samples. One that the run could hold only once becomes the whole run."""
    shortest = max(MIN_SAMPLES, math.ceil(2 * samples / (design.max_windows + 1)))
    lengths = {max(shortest, math.ceil(round(seconds / tr, 3))) for seconds in design.window_seconds}
    if design.whole_run:
        lengths.add(samples)
    return sorted({length if samples > 1.25 * length else samples for length in lengths})


def window_starts(measured: Floats, length: int) -> Integers:
    """Spread half-overlapping windows from end to end, and drop those that are mostly reconstructed."""
    slack = len(measured) - length
    starts = np.linspace(0, slack, round(2 * slack / length) + 1).round().astype(int)
    return starts[[measured[start : start + length].mean() >= LEAST_MEASURED for start in starts]]
