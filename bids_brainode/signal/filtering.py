"""Zero-phase filtering and resampling, and telling whether another tool has already low-passed a series."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.settings import Cleaning
from bids_brainode.signal.resampling import censoring_at, interpolate, target_grid
from bids_brainode.timeseries import PLAUSIBLE_TR, TimeSeries, as_series

FEWEST_SAMPLES = 4
PREFILTERED = (
    "These series arrived low-passed, so they were not filtered again. Their self-check errors look smaller than they "
    "are, and motion may have leaked into the kept volumes. The broadband connectome has little to gain from them."
)
LAGS = 12
# Unfiltered BOLD has a noise floor of several percent of its mean power, even at fast rates.
FLOOR = 3e-3
HIGHEST_USUAL_EDGE_HZ = 0.15


def filter_series(
    series: TimeSeries | pd.DataFrame | ArrayLike,
    high_pass: float = Cleaning.high_pass,
    low_pass: float = Cleaning.low_pass,
    target_tr: float | None = None,
    *,
    tr: float | None = None,
) -> TimeSeries:
    """Band-pass a filled series, and resample it if asked.

    Parameters
    ----------
    series : TimeSeries, data frame or (samples, regions) array
        Regular and without gaps, as from `reconstruct`. One that `denoise` found low-passed is not filtered again.
    high_pass, low_pass
        In Hz; 0 or None is off.
    target_tr
        Resample to the multiples of this many seconds, without aliasing. The command takes its `scrubbed` connectome
        from the series that is not resampled.
    tr
        In seconds. A `TimeSeries` has its own.

    Examples
    --------
    >>> import numpy as np
    >>> from bids_brainode import filter_series
    >>> filter_series(np.random.default_rng(0).normal(size=(300, 5)), target_tr=2, tr=1).values.shape
    (150, 5)
    """
    series = as_series(series, tr)
    if np.isnan(series.values[:, series.covered]).any() or not np.allclose(np.diff(series.times), series.tr, 1e-3):
        raise InputError("The series have gaps or irregular times, which a filter would smear. Call reconstruct first.")
    if target_tr is not None and not PLAUSIBLE_TR[0] <= target_tr <= PLAUSIBLE_TR[1]:
        raise InputError(f"The target_tr is {target_tr:g}. Give it in seconds.")
    step = target_tr or series.tr
    times = target_grid(series.times, target_tr) if target_tr else series.times
    if len(times) < FEWEST_SAMPLES:
        raise InputError(f"At a TR of {step:g} s, the run has under {FEWEST_SAMPLES} samples.")
    band = pass_band(series, high_pass or 0, low_pass or 0)
    # A constant would come out as rounding noise, which correlates as well as any signal.
    values = band_pass(np.where(np.ptp(series.values, axis=0) > 0, series.values, np.nan), series.tr, *band)
    impulse = scipy.signal.unit_impulse(len(values), "mid")
    response = anti_alias(band_pass(impulse, series.tr, *band), series.tr, step)
    notes = tuple(series.notes)
    if series.quality.prefiltered:
        notes += (PREFILTERED,)
    result = replace(
        series, values=values, sd=None, lost_variance=series.lost_variance * float(response @ response), notes=notes
    )
    if not target_tr:
        return result
    measured, filled = censoring_at(series, times)
    values = resample(values, series.times, times)
    return replace(result, values=values, times=times, tr=step, measured=measured, filled=filled)


def pass_band(series: TimeSeries, high_pass: float, low_pass: float) -> tuple[float, float]:
    """Give the edges that `filter_series` applies to this series; 0 is off."""
    check_band(high_pass, low_pass)
    if series.quality.prefiltered:
        return 0, 0
    nyquist = 0.5 / series.tr
    if low_pass >= nyquist:
        return high_pass, 0.0
    return high_pass, low_pass


def check_band(high_pass: float, low_pass: float) -> None:
    """Refuse a pass band whose edges are negative or in the wrong order."""
    if not (high_pass >= 0 and (low_pass == 0 or low_pass > high_pass)):
        raise InputError(
            f"The pass band is {high_pass:g} to {low_pass:g} Hz. The high-pass must lie under the low-pass."
        )


def band_pass(signals: Floats, tr: float, high_pass: float = 0.01, low_pass: float = 0.08) -> Floats:
    """Filter (samples, regions) forwards and backwards with a second-order Butterworth filter.

    An edge of 0 Hz is off, and so is a low-pass edge that the sampling rate does not reach.
    """
    cuts_low = high_pass > 0
    cuts_high = 0 < low_pass < 0.5 / tr
    if cuts_low and cuts_high:
        return _filter(signals, scipy.signal.butter(2, [high_pass, low_pass], "bandpass", fs=1 / tr, output="sos"))
    if cuts_low:
        return _filter(signals, scipy.signal.butter(2, high_pass, "highpass", fs=1 / tr, output="sos"))
    if cuts_high:
        return _filter(signals, scipy.signal.butter(2, low_pass, "lowpass", fs=1 / tr, output="sos"))
    return signals


def anti_alias(signals: Floats, tr: float, target_tr: float) -> Floats:
    """Remove from (samples, regions) what a grid of `target_tr` would fold onto slower frequencies."""
    if target_tr <= tr:
        return signals
    # With the edge at 80 % of the new Nyquist frequency, under 1 % of the amplitude is left at it.
    return _filter(signals, scipy.signal.butter(12, 0.4 / target_tr, "lowpass", fs=1 / tr, output="sos"))


def resample(signals: Floats, times: Floats, target_times: Floats) -> Floats:
    """Move (samples, regions) without gaps from one regular grid to another, with no aliasing."""
    smooth = anti_alias(signals, times[1] - times[0], target_times[1] - target_times[0])
    return interpolate(smooth, times, target_times, "spline")


def _filter(signals: Floats, sections: Floats) -> Floats:
    # Mirror the whole run. SciPy's default pivots on the end samples, which turns their noise into a slow swing.
    return scipy.signal.sosfiltfilt(sections, signals, axis=0, padtype="even", padlen=len(signals) - 1)


def is_low_passed(signals: Floats, tr: float) -> bool:
    """Tell whether (volumes, regions), NaN where missing, is slow and has a band with no power at all.

    The smallest eigenvalue of the lag covariance estimates the spectrum's minimum. It needs only short
    unbroken stretches, whereas a Fourier transform would take the gaps for fast signal.
    """
    signals = signals[:, ~np.isnan(signals).all(0)]
    if len(signals) < LAGS:
        return False
    standard = (signals - np.nanmean(signals, 0)) / np.nanstd(signals, 0)
    covariance = np.zeros((LAGS, LAGS))
    stretches = 0
    is_unbroken = ~np.any(sliding_window_view(np.isnan(standard), LAGS, axis=0), axis=-1)
    for region, unbroken in zip(sliding_window_view(standard.T, LAGS, axis=1), is_unbroken.T, strict=True):
        windows = region[unbroken]
        covariance += windows.T @ windows
        stretches += len(windows)
    if stretches < 10 * LAGS:
        return False
    power = covariance.diagonal().mean()
    slow = covariance.diagonal(1).mean() / power > np.cos(min(np.pi, 2 * np.pi * HIGHEST_USUAL_EDGE_HZ * tr))
    return bool(slow and np.linalg.eigvalsh(covariance)[0] / power < FLOOR)
