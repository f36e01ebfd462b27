"""The broadband connectome: Pearson's r up to 0.25 Hz, with less weight where the whole brain is loud.

Frequencies above the usual low-pass say much about the person, and also about their motion. Artefacts reach many
regions at once, so giving less weight to such frequencies and volumes takes the motion out again.
"""

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import gaussian_filter1d

from bids_brainode.arrays import Floats, Mask

# In Hz: from fMRIPrep's cosine drifts to the Nyquist frequency of a TR of 2 s, above which lies most breathing.
BAND = (0.008, 0.25)
# A frequency is loud or quiet against its neighbours within about this many Hz.
NEIGHBOURHOOD = 0.018
# A frequency or volume is divided by its power, raised to these. Higher values trade reliability for less motion.
FREQUENCY_EXPONENT, VOLUME_EXPONENT = 0.3, 0.15


def broadband_samples(filled: Floats, kept: Mask, tr: float) -> Floats:
    """The weighted (kept volumes, regions), whose correlations are the connectome. Each region has an SD of 1.

    `filled` is (volumes, regions) on a regular grid, unfiltered. The censored volumes' fills only serve the low-pass
    of a fast TR. Weights are relative, so the result does not shift with the amount of data. A NaN region stays NaN.
    """
    samples = np.full((kept.sum(), filled.shape[1]), np.nan)
    covered = np.ptp(filled[kept], axis=0) > 0
    hertz = np.arange(len(filled)) / (2 * len(filled) * tr)
    slow, fast = hertz < BAND[0], hertz > BAND[1]
    if kept.sum() - slow.sum() < 2 or (~slow & ~fast).sum() < 2:
        raise ValueError(f"{kept.sum()} volumes at a TR of {tr:g} s are too few for a broadband connectome.")
    signals = filled[:, covered]
    if fast.any():
        signals = _to_time(_to_frequency(signals) * ~fast[:, None])
    drifts = _to_time(np.eye(len(filled), slow.sum()))[kept]
    padded = np.zeros(signals.shape)
    padded[kept] = _unit(signals[kept] - drifts @ np.linalg.lstsq(drifts, signals[kept])[0])

    spectrum, band = _to_frequency(padded), ~slow & ~fast
    power = _power(spectrum[band])
    spectrum[band] /= (power / gaussian_filter1d(power, NEIGHBOURHOOD / hertz[1], axis=0)) ** FREQUENCY_EXPONENT
    volumes = _unit(_to_time(spectrum)[kept])
    samples[:, covered] = _unit(volumes / _power(volumes) ** VOLUME_EXPONENT)
    return samples


def _to_frequency(signals: Floats) -> Floats:
    return dct(signals, axis=0, norm="ortho")


def _to_time(spectrum: Floats) -> Floats:
    return idct(spectrum, axis=0, norm="ortho")


def _power(rows: Floats) -> Floats:
    return np.mean(rows**2, axis=1, keepdims=True).clip(1e-12)


def _unit(signals: Floats) -> Floats:
    return (signals - signals.mean(0)) / signals.std(0)
