"""Nuisance regression, fitted on the kept volumes alone."""

import numpy as np
from scipy.fft import dct

from bids_brainode.arrays import Floats, Mask


def nuisance_basis(confounds: Floats, kept: Mask) -> Floats:
    """An orthonormal (kept volumes, rank) basis of a constant and the (volumes, columns) confounds.

    With no columns it is empty, so that the series keep their means.
    """
    design = confounds[kept]
    if design.size == 0:
        return np.empty((len(design), 0))
    # Squared rotations are 1e-8 and squared tissue means 1e8: without scaling, the rank test would drop the former.
    design = design[:, np.ptp(design, axis=0) > 0]
    design = (design - design.mean(0)) / design.std(0)
    vectors, lengths, _ = np.linalg.svd(np.column_stack([np.ones(len(design)), design]), full_matrices=False)
    return vectors[:, lengths > 1e-10 * lengths[0]]


def regress(signals: Floats, basis: Floats, kept: Mask) -> Floats:
    """Residuals of (volumes, regions) on `basis`, with NaN in the flagged volumes, whose values are never read."""
    residuals = np.full(signals.shape, np.nan)
    residuals[kept] = signals[kept] - basis @ (basis.T @ signals[kept]) if basis.size else signals[kept]
    return residuals


def varying_regions(residuals: Floats, signals: Floats) -> Mask:
    """The regions with more left in their `residuals` than the rounding error of their `signals`."""
    present = ~np.isnan(residuals)
    spread = residuals.max(0, where=present, initial=-np.inf) - residuals.min(0, where=present, initial=np.inf)
    return spread > 1e-9 * np.abs(signals).max(0, where=present, initial=0)


def passband_dof(basis: Floats, kept: Mask, tr: float, high_pass: float, low_pass: float) -> float:
    """Degrees of freedom left in the pass band after censoring and regression.

    The kept volumes contribute the band's share of all frequencies, and each regressor takes away the
    share of its energy that lies in the band.
    """
    frequencies = np.arange(len(kept)) / (2 * len(kept) * tr)
    in_band = (frequencies >= high_pass) & (frequencies <= (low_pass or np.inf))
    padded = np.zeros((len(kept), basis.shape[1]))
    padded[kept] = basis
    spent = (dct(padded, axis=0, norm="ortho")[in_band] ** 2).sum()
    # Gaps spread the band's functions, so the estimate must not exceed what regression leaves in all bands.
    return float(np.clip(in_band.mean() * kept.sum() - spent, 0, kept.sum() - basis.shape[1]))
