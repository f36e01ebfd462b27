"""Measures of each region's own signal, and of its bond with its mirror region. All use the kept volumes only."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import scipy

from bids_brainode.arrays import Floats, Integers
from bids_brainode.signal import spectra
from bids_brainode.signal.gains import assumed_gains
from bids_brainode.signal.spectra import amplitude_spectrum, grid_places, slow_amplitude, slow_share
from bids_brainode.timeseries import AmplitudeGains, TimeSeries

SLOW_BAND = spectra.SLOW_BAND
LAG_SECONDS = 2.0
FEWEST_PAIRS = 8
# Regions whose SDs differ by a smaller share than this were scaled alike by another tool.
LEAST_SPREAD_OF_SDS = 0.01
# A region with no centre this near to its mirror image has no mirror region.
FARTHEST_MIRROR_MM = 20
SIDE_IN_NAME = re.compile(r"(?<![a-z])(lh|rh|left|right|l|r)(?![a-z])", re.IGNORECASE)


def alff(series: TimeSeries) -> Floats:
    """Measure each region's mean amplitude in the slow band. It is NaN if the regions were z-scored."""
    if is_standardised(series):
        return np.full(len(series.regions), np.nan)
    return _gains(series).alff * slow_amplitude(*_spectrum(series))


def falff(series: TimeSeries) -> Floats:
    """Measure the share of each region's amplitude that lies in the slow band. It is NaN for low-passed series."""
    if series.quality.prefiltered:
        return np.full(len(series.regions), np.nan)
    return _gains(series).falff * slow_share(*_spectrum(series))


def autocorrelation(series: TimeSeries) -> Floats:
    """Correlate each region with itself about 2 s later, over the pairs of volumes that were both kept."""
    values = _on_grid(series)
    lag = max(1, round(LAG_SECONDS / series.tr))
    return _correlate_columns(values[:-lag], values[lag:])


def homotopic(series: TimeSeries) -> Floats:
    """Correlate each region with its mirror region. It is NaN where there is none."""
    mirrors = mirror_regions(series.regions)
    kept = series.values[~series.censored]
    return np.where(mirrors < 0, np.nan, _correlate_columns(kept, kept[:, mirrors]))


def mirror_regions(regions: pd.DataFrame) -> Integers:
    """Find each region's counterpart in the other hemisphere, or -1.

    It is the region whose centre is nearest to the mirrored centre. Without centres, it has the same name but for the
    side. Centres come first, because the numbers in names such as LH_Vis_3 and RH_Vis_3 do not pair regions.
    """
    centres = regions[["x", "y", "z"]].to_numpy(float)
    sides = regions["hemisphere"].map({"L": -1.0, "R": 1.0}).to_numpy(float)
    if np.isnan(sides).all():
        sides = np.sign(centres[:, 0])
    opposite = sides[:, None] * sides == -1
    if np.isnan(centres).all():
        return _mirrors_by_name(list(regions["region"]), opposite)
    distances = scipy.spatial.distance.cdist(centres * [-1, 1, 1], centres)
    distances[~opposite | np.isnan(distances)] = np.inf
    return np.where(distances.min(1) <= FARTHEST_MIRROR_MM, distances.argmin(1), -1)


def is_standardised(series: TimeSeries) -> bool:
    """Tell whether another tool gave all regions the same SD, which leaves no amplitude to measure."""
    spreads = np.nanstd(series.values[:, series.covered], axis=0)
    return bool(spreads.std() < LEAST_SPREAD_OF_SDS * spreads.mean())


def _mirrors_by_name(names: Sequence[str], opposite: np.ndarray) -> Integers:
    stems = np.array([SIDE_IN_NAME.sub("", name).casefold() for name in names])
    matches = opposite & (stems[:, None] == stems)
    return np.where(matches.sum(1) == 1, matches.argmax(1), -1)


def _gains(series: TimeSeries) -> AmplitudeGains:
    return series.amplitude_gains or assumed_gains(~series.censored, len(series.regressors))


@lru_cache(maxsize=1)
def _spectrum(series: TimeSeries) -> tuple[Floats, Floats]:
    values = _on_grid(series)
    frequencies, amplitudes = amplitude_spectrum(values, ~np.isnan(values), series.tr)
    return frequencies, np.where(amplitudes.any(0), amplitudes, np.nan)


def _on_grid(series: TimeSeries) -> Floats:
    """Put each kept volume at the nearest multiple of the TR, with NaN in between."""
    kept = ~series.censored
    places = grid_places(series.times, series.tr)
    values = np.full((places[-1] + 1, len(series.regions)), np.nan)
    values[places[kept]] = series.values[kept]
    return values


def _correlate_columns(first: Floats, second: Floats) -> Floats:
    """Correlate each column of `first` with that of `second`, over the rows that both have."""
    both = ~np.isnan(first) & ~np.isnan(second)
    pairs = both.sum(0)
    first, second = (np.where(both, side, 0) for side in (first, second))
    first, second = ((side - side.sum(0) / pairs.clip(1)) * both for side in (first, second))
    scale = np.sqrt(np.square(first).sum(0) * np.square(second).sum(0))
    return (first * second).sum(0) / np.where((pairs >= FEWEST_PAIRS) & (scale > 0), scale, np.nan)
