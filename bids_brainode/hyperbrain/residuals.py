"""What is left of each region once the others have predicted it, and how far its connections depart.

The prediction uses the controls' correlations plus a multiple of the person's, which is the posterior under an
inverse-Wishart prior. That absorbs the broad ways in which people and scanners differ, and leaves what is local to a
few regions.
"""

from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats
from bids_brainode.hyperbrain.matrices import correlation_of, fisher, ridge_inverse
from bids_brainode.hyperbrain.recording import standardise

RIDGE = 0.2
SHRINKAGE = 0.1
# The person's correlations weigh this much per second kept and region, up to a limit.
PERSON_WEIGHT_RATE = 0.4
MOST_PERSON_WEIGHT = 2.0
RESIDUAL_FEATURES = ("unexplained", "precision lost", "precision lost early", "conformity", "lead", "strength")
VARIANCE = RESIDUAL_FEATURES.index("unexplained")
PRECISION_LOST = RESIDUAL_FEATURES.index("precision lost")
# These three all grow with what the controls' weights leave unexplained.
PREDICTABILITY = slice(VARIANCE, RESIDUAL_FEATURES.index("precision lost early") + 1)
CONFORMITY = RESIDUAL_FEATURES.index("conformity")
STRENGTH = RESIDUAL_FEATURES.index("strength")
DEPARTURES = ("profile", "unexplained")
PROFILE = DEPARTURES.index("profile")
UNEXPLAINED = DEPARTURES.index("unexplained")


@dataclass(frozen=True)
class Residuals:
    """One person's departures from the controls' correlations.

    Attributes
    ----------
    innovations : (samples, regions)
        Whitened over time, and scaled so that their inner products are changes in partial correlation.
    unexplained : (samples, regions)
        Each region less its prediction.
    features : (regions, RESIDUAL_FEATURES)
        How well each region is predicted, whether it leads or lags, and how strongly it is connected.
    edges : (regions, regions)
        Partial correlations, less the expected ones.
    expected : (regions, regions)
        The controls' partial correlations, with a zero diagonal.
    """

    innovations: Floats
    unexplained: Floats
    features: Floats
    edges: Floats
    expected: Floats


def find_residuals(signals: Floats, usual: Floats, seconds_kept: float) -> Residuals:
    """Set standardised (samples, regions) against the controls' `usual` (regions, regions) correlations."""
    signals = signals.astype(float)
    samples, regions = signals.shape
    precision = ridge_inverse(usual, RIDGE)
    prior = precision.diagonal()
    surprise = signals @ precision
    powers, courses = _time_courses(signals, surprise, precision)
    loadings = courses.T @ surprise
    weight = min(PERSON_WEIGHT_RATE * seconds_kept / regions, MOST_PERSON_WEIGHT) / samples

    # By Woodbury's identity, the posterior precision is the prior's less the innovations' inner products.
    innovations = (courses * np.sqrt(weight / (1 + weight * powers))) @ loadings
    posterior = precision - innovations.T @ innovations
    unexplained = (courses / (1 + weight * powers)) @ loadings / posterior.diagonal()
    lost = [share / (1 + share * powers) @ loadings**2 for share in (weight, weight / 5)]
    predictability = np.log([np.square(unexplained).mean(0) * prior, *(each / (prior - each) for each in lost)])
    features = np.column_stack([*predictability, *_likeness(signals, signals - surprise / prior)])

    expected = _partial_correlations(precision)
    found = _partial_correlations(posterior)
    # More data move every partial correlation in proportion, which is no anomaly.
    edges = found - expected * (np.vdot(found, expected) / (np.vdot(expected, expected) + 1e-12))
    innovations /= np.sqrt(posterior.diagonal())
    return Residuals(innovations.astype(np.float32), unexplained, features, edges.astype(np.float32), expected)


def _time_courses(signals: Floats, surprise: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Decompose signals @ precision @ signals.T into eigenvalues and (samples, rank) vectors, by its smaller side."""
    if len(signals) <= len(precision):
        powers, courses = np.linalg.eigh(surprise @ signals.T)
        return powers.clip(min=0), courses
    whitened = signals @ np.linalg.cholesky(precision)
    powers, axes = np.linalg.eigh(whitened.T @ whitened)
    real = powers > 1e-10 * powers[-1]
    return powers[real], whitened @ (axes[:, real] / np.sqrt(powers[real]))


def _likeness(signals: Floats, prediction: Floats) -> list[Floats]:
    """Give each region's Fisher z with its prediction, its lead over it, and its log mean squared correlation."""
    fit = 0.999 * (signals * standardise(prediction)).mean(0)
    lead = (signals * standardise(np.gradient(prediction, axis=0))).mean(0) / np.sqrt(1 - fit**2)
    strength = np.square(correlation_of(signals.astype(np.float32))).mean(0)
    return [np.arctanh(fit), lead, np.log(strength)]


def _partial_correlations(precision: Floats) -> Floats:
    scale = precision.diagonal() ** -0.5
    correlations = precision * np.outer(-scale, scale)
    np.fill_diagonal(correlations, 0)
    return correlations


def find_departures(expected: Floats, *stretches: Floats) -> Floats:
    """Measure how far each region's connections are from the `expected` correlations, in each of these stretches.

    They are standardised (samples, regions), and the result is (stretches, regions, DEPARTURES). Unlike the residuals,
    these absorb nothing, so they see what a lesion or a drug does to much of the brain.
    """
    usual = _profiles(expected)
    weights = residual_weights(expected)
    departures = []
    for signals in (each.astype(np.float32) for each in stretches):
        likeness = (_profiles(correlation_of(signals)) * usual).sum(1, dtype=float)
        departures.append([-fisher(likeness), np.log(np.square(signals @ weights).mean(0, dtype=float))])
    return np.swapaxes(departures, 1, 2)


def residual_weights(expected: Floats) -> Floats:
    """Give the (regions, regions) that turn signals into what the other regions leave unexplained of each."""
    precision = ridge_inverse((1 - SHRINKAGE) * expected, SHRINKAGE)
    return (precision / precision.diagonal()).astype(np.float32)


def _profiles(correlations: Floats) -> Floats:
    """Give each row's Fisher z with the other regions, centred and of unit length."""
    rows = fisher(correlations)
    np.fill_diagonal(rows, 0)
    rows -= rows.sum(1, keepdims=True) / (len(rows) - 1)
    np.fill_diagonal(rows, 0)
    return rows / np.sqrt(np.square(rows).sum(1, keepdims=True) + 1e-20)
