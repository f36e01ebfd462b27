"""What is left of each region once the others have predicted it.

The prediction uses the controls' correlations plus a multiple of the person's own, which is the posterior
under an inverse-Wishart prior. That absorbs the broad ways in which people and scanners differ, and
leaves what is local to a few regions.
"""

from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats
from bids_brainode.normative.recording import standardise

RIDGE = 0.2
# The person's own correlations weigh this much per second kept and region, up to a limit.
OWN_WEIGHT_RATE, MOST_OWN_WEIGHT = 0.4, 2.0
# Columns of the traits.
VARIANCE, PRECISION_LOST, CONFORMITY = 0, 1, 3


@dataclass(frozen=True)
class Residuals:
    """One person's departures from the controls' correlations.

    Attributes
    ----------
    innovations : (samples, regions)
        Whitened over time, and scaled so that their inner products are changes in partial correlation.
    unexplained : (samples, regions)
        Each region less its prediction.
    traits : (regions, traits)
        How well each region is predicted, whether it leads or lags, and how strongly it is connected.
    edges : (regions, regions)
        Partial correlations, less the expected ones.
    expected : (regions, regions)
        The controls' partial correlations, with a zero diagonal.
    """

    innovations: Floats
    unexplained: Floats
    traits: Floats
    edges: Floats
    expected: Floats


def find_residuals(signals: Floats, typical: Floats, seconds_kept: float) -> Residuals:
    """Set standardised (samples, regions) against the controls' `typical` (regions, regions) correlations."""
    signals = signals.astype(float)
    samples, regions = signals.shape
    precision = np.linalg.inv(typical + RIDGE * np.eye(regions))
    prior = precision.diagonal()
    surprise = signals @ precision
    powers, courses = _time_courses(signals, surprise, precision)
    loadings = courses.T @ surprise
    weight = min(OWN_WEIGHT_RATE * seconds_kept / regions, MOST_OWN_WEIGHT) / samples

    # By Woodbury's identity, the posterior precision is the prior's less the innovations' inner products.
    innovations = (courses * np.sqrt(weight / (1 + weight * powers))) @ loadings
    posterior = precision - innovations.T @ innovations
    unexplained = (courses / (1 + weight * powers)) @ loadings / posterior.diagonal()
    lost = [share / (1 + share * powers) @ loadings**2 for share in (weight, weight / 5)]
    predictability = np.log([np.square(unexplained).mean(0) * prior, *(each / (prior - each) for each in lost)])
    traits = np.column_stack([*predictability, *_likeness(signals, signals - surprise / prior)])

    expected, partial = _partial_correlations(precision), _partial_correlations(posterior)
    # More data move every partial correlation in proportion, which is no anomaly.
    edges = partial - expected * (np.vdot(partial, expected) / (np.vdot(expected, expected) + 1e-12))
    innovations /= np.sqrt(posterior.diagonal())
    return Residuals(innovations.astype(np.float32), unexplained, traits, edges.astype(np.float32), expected)


def _time_courses(signals: Floats, surprise: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors (samples, rank) of signals @ precision @ signals.T, from the smaller side."""
    if len(signals) <= len(precision):
        powers, courses = np.linalg.eigh(surprise @ signals.T)
        return powers.clip(min=0), courses
    whitened = signals @ np.linalg.cholesky(precision)
    powers, axes = np.linalg.eigh(whitened.T @ whitened)
    real = powers > 1e-10 * powers[-1]
    return powers[real], whitened @ (axes[:, real] / np.sqrt(powers[real]))


def _likeness(signals: Floats, prediction: Floats) -> list[Floats]:
    """Each region's Fisher z with the controls' prediction, its lead over it, and its log mean squared correlation."""
    fit = 0.999 * (signals * standardise(prediction)).mean(0)
    lead = (signals * standardise(np.gradient(prediction, axis=0))).mean(0) / np.sqrt(1 - fit**2)
    strength = np.square(signals.T @ signals / len(signals)).mean(0)
    return [np.arctanh(fit), lead, np.log(strength)]


def _partial_correlations(precision: Floats) -> Floats:
    scale = precision.diagonal() ** -0.5
    partial = -precision * np.outer(scale, scale)
    np.fill_diagonal(partial, 0)
    return partial
