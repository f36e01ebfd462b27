"""Zero-phase filtering and resampling of series on a regular grid."""

from scipy.signal import butter, sosfiltfilt

from bids_brainode.arrays import Floats
from bids_brainode.signal.interpolation import interpolate


def band_pass(signals: Floats, tr: float, high_pass: float = 0.01, low_pass: float = 0.08) -> Floats:
    """Filter (samples, regions) forwards and backwards with a second-order Butterworth filter.

    An edge of 0 Hz is off, and so is a low-pass edge that the sampling rate does not reach.
    """
    cuts_low, cuts_high = high_pass > 0, 0 < low_pass < 0.5 / tr
    if cuts_low and cuts_high:
        return _filter(signals, butter(2, [high_pass, low_pass], "bandpass", fs=1 / tr, output="sos"))
    if cuts_low:
        return _filter(signals, butter(2, high_pass, "highpass", fs=1 / tr, output="sos"))
    if cuts_high:
        return _filter(signals, butter(2, low_pass, "lowpass", fs=1 / tr, output="sos"))
    return signals


def anti_alias(signals: Floats, tr: float, target_tr: float) -> Floats:
    """Remove from (samples, regions) what a grid of `target_tr` would fold onto slower frequencies."""
    if target_tr <= tr:
        return signals
    # With the edge at 80 % of the new Nyquist frequency, under 1 % of the amplitude is left at it.
    return _filter(signals, butter(12, 0.4 / target_tr, "lowpass", fs=1 / tr, output="sos"))


def resample(signals: Floats, times: Floats, target_times: Floats) -> Floats:
    """Move (samples, regions) without gaps from one regular grid to another, with no aliasing."""
    smooth = anti_alias(signals, times[1] - times[0], target_times[1] - target_times[0])
    return interpolate(smooth, times, target_times, "spline")


def _filter(signals: Floats, sections: Floats) -> Floats:
    # Mirror the whole run. SciPy's default pivots on the end samples, which turns their noise into a slow swing.
    return sosfiltfilt(sections, signals, axis=0, padtype="even", padlen=len(signals) - 1)
