"""Telling from the samples whether another tool has already low-passed them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bids_brainode.arrays import Floats

LAGS = 12
# Unfiltered BOLD has a noise floor of several percent of its mean power, even at fast rates.
FLOOR = 3e-3
HIGHEST_USUAL_EDGE_HZ = 0.15


def is_low_passed(signals: Floats, tr: float) -> bool:
    """Whether (volumes, regions), NaN where missing, is slow and has a band with no power at all.

    The smallest eigenvalue of the lag covariance estimates the spectrum's minimum. It needs only short
    unbroken stretches, whereas a Fourier transform would take the gaps for fast signal.
    """
    signals = signals[:, ~np.isnan(signals).all(0)]
    if len(signals) < LAGS:
        return False
    standard = (signals - np.nanmean(signals, 0)) / np.nanstd(signals, 0)
    covariance, stretches = np.zeros((LAGS, LAGS)), 0
    for region in standard.T:
        windows = sliding_window_view(region, LAGS)
        windows = windows[~np.isnan(windows).any(1)]
        covariance += windows.T @ windows
        stretches += len(windows)
    if stretches < 10 * LAGS:
        return False
    power = covariance.diagonal().mean()
    slow = covariance.diagonal(1).mean() / power > np.cos(min(np.pi, 2 * np.pi * HIGHEST_USUAL_EDGE_HZ * tr))
    return bool(slow and np.linalg.eigvalsh(covariance)[0] / power < FLOOR)
