"""Correlations of signals, and the scalings that the detector applies to them."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dpotri, dtrtri
from threadpoolctl import ThreadpoolController

from bids_brainode.arrays import Floats, Integers, Mask, fisher_z

_thread_pools = cache(ThreadpoolController)


def among(matrix: Floats, regions: Mask) -> Floats:
    """Keep the rows and columns of these regions."""
    return matrix if regions.all() else matrix[np.ix_(regions, regions)]


def centre_and_sd(values: Floats) -> tuple[Floats, Floats]:
    """Estimate the centre and SD along the first axis, from quantiles that a few anomalies do not move."""
    ordered = np.sort(values, axis=0)
    low, centre, high = (ordered[round(share * (len(values) - 1))] for share in (0.16, 0.5, 0.84))
    return centre, (high - low) / 2 + 1e-6


def relative(values: Floats) -> Floats:
    """Standardise along the first axis. Within one person, this removes what scanner and run length do to all."""
    centre, sd = centre_and_sd(values)
    return (values - centre) / sd


def unit_size(edges: Floats) -> Floats:
    """Scale a square matrix to a root mean square of 1."""
    return edges / (float(np.linalg.norm(edges)) / len(edges) + 1e-12)


def strongest(pairwise: Floats, count: int) -> Integers:
    """Find the columns of each row's highest values, in falling order."""
    best = np.argpartition(-pairwise, count - 1)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(pairwise, best, 1)), 1)


def fisher(correlations: Floats) -> Floats:
    """Give Fisher's z of correlations that are shrunk a little, so that 1 stays finite."""
    return fisher_z(0.999 * correlations, 0.999)


def correlation_of(signals: Floats) -> Floats:
    """Correlate the columns of (samples, regions) that are standardised already."""
    return signals.T @ signals / len(signals)


def pearson(signals: Floats) -> Floats:
    """Correlate the columns of (samples, regions). A region that is flat here correlates with nothing."""
    unit = unit_columns(signals)
    return unit.T @ unit


def unit_columns(signals: Floats) -> Floats:
    """Centre and scale (samples, regions), so that the columns' inner products are their correlations."""
    # Subtracting a sample first leaves a flat region at exactly zero, which its rounded mean may not.
    centred = signals.astype(np.float64) - signals[0]
    centred -= centred.mean(axis=0)
    norms = np.sqrt(np.einsum("tr,tr->r", centred, centred))
    centred /= np.where(norms > 0, norms, 1)
    return centred


def partial_correlations(unit: Floats, ridge: float) -> tuple[Floats, Floats]:
    """Find what each pair of `unit_columns` shares once the others are regressed out, and each region's precision.

    The diagonal is zero. The ridge is needed because a window has fewer independent samples than regions.
    """
    if len(unit) < unit.shape[1]:
        # By Woodbury's identity, the precision is (1 - root.T @ root) / ridge, and only the smaller side is inverted.
        root = whiten(unit @ unit.T, ridge, unit)
        precision = (1 - np.einsum("tr,tr->r", root, root)) / ridge
        root /= np.sqrt(precision * ridge)
        partial = root.T @ root
    else:
        root = whiten(unit.T @ unit, ridge)
        precision = np.einsum("tr,tr->r", root, root)
        root /= np.sqrt(precision)
        partial = -(root.T @ root)
    np.fill_diagonal(partial, 0)
    return partial, precision


def whiten(covariance: Floats, ridge: float, values: Floats | None = None) -> Floats:
    """Invert the Cholesky factor of `covariance` plus a ridge, and multiply any `values` by it."""
    inverse = _from_factor(dtrtri, covariance, ridge)
    return inverse if values is None else inverse @ values


def ridge_inverse(correlations: Floats, ridge: float) -> Floats:
    """Invert the correlations plus a ridge."""
    lower = _from_factor(dpotri, correlations, ridge)
    inverse = np.add(lower, lower.T, order="C")
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse


def _from_factor(routine: Callable[..., tuple[Floats, int]], covariance: Floats, ridge: float) -> Floats:
    """Give the lower triangle that a LAPACK `routine` makes of the Cholesky factor of `covariance` plus a ridge."""
    factor = np.array(covariance.T, float, order="F")
    np.fill_diagonal(factor, factor.diagonal() + ridge)
    # SciPy has a BLAS of its own, whose threads would go on spinning against NumPy's.
    with _thread_pools().limit(limits=1, user_api="blas"):
        factor = cholesky(factor, lower=True, overwrite_a=True, check_finite=False)
        return routine(factor, lower=True, overwrite_c=True)[0]
