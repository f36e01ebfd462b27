"""The controls' statistics, and what is left of each region once the others have predicted it.

The prediction uses the controls' correlations plus a multiple of the person's own, which is the posterior
under an inverse-Wishart prior. That absorbs the broad ways in which people and scanners differ, and
leaves what is local to a few regions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats, Mask
from bids_brainode.hyperbrain.recording import Recording, standardise

RIDGE = 0.2
# The person's own correlations weigh this much per second kept and region, up to a limit.
OWN_WEIGHT_RATE, MOST_OWN_WEIGHT = 0.4, 2.0
# Columns of the features.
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
    features : (regions, features)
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
    features = np.column_stack([*predictability, *_likeness(signals, signals - surprise / prior)])

    expected, partial = _partial_correlations(precision), _partial_correlations(posterior)
    # More data move every partial correlation in proportion, which is no anomaly.
    edges = partial - expected * (np.vdot(partial, expected) / (np.vdot(expected, expected) + 1e-12))
    innovations /= np.sqrt(posterior.diagonal())
    return Residuals(innovations.astype(np.float32), unexplained, features, edges.astype(np.float32), expected)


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


# The spread of one edge or region leans on the spread of all of them, as if from this many more controls.
POOLED_SPREAD_CONTROLS = 25


@dataclass(frozen=True)
class ControlStatistics:
    """`correlation`, `edge_mean` and `edge_spread` are (regions, regions); the others (regions, features)."""

    correlation: Floats
    edge_mean: Floats
    edge_spread: Floats
    trait_mean: Floats
    trait_spread: Floats


def as_correlation(total: Floats) -> Floats:
    """Turn a sum of `Recording.correlation`s into a mean that stays positive when people lack regions."""
    scale = total.diagonal().clip(min=1) ** -0.5
    correlation = total * np.outer(scale, scale)
    np.fill_diagonal(correlation, 1)
    return correlation.astype(np.float32)


def residuals_of(recording: Recording, correlation: Floats) -> Residuals:
    """The residuals of the covered regions alone."""
    covered = recording.covered
    return find_residuals(recording.signals[:, covered], among(correlation, covered), recording.amount.seconds_kept)


def among(matrix: Floats, regions: Mask) -> Floats:
    return matrix if regions.all() else matrix[np.ix_(regions, regions)]


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Median and standard deviation along the first axis, from quantiles that a few anomalies do not move."""
    ordered = np.sort(values, axis=0)
    low, centre, high = (ordered[round(share * (len(values) - 1))] for share in (0.16, 0.5, 0.84))
    return centre, (high - low) / 2 + 1e-6


def relative(values: Floats) -> Floats:
    """Standardise along the first axis. Within one person, this removes what scanner and run length do to all."""
    centre, spread = centre_and_spread(values)
    return (values - centre) / spread


def unit_size(edges: Floats) -> Floats:
    """Scale to a root mean square of 1."""
    return edges / (float(np.linalg.norm(edges)) / len(edges) + 1e-12)


def summarise_controls(total: Floats, controls: Sequence[Recording]) -> ControlStatistics:
    """Summarise `controls`, whose correlations are part of `total`. Each is set against the others alone."""
    edge_sums = np.zeros((3, *total.shape), np.float32)
    trait_sums = []
    for control in controls:
        residuals = residuals_of(control, as_correlation(total - control.correlation()))
        edges, covered = np.zeros_like(edge_sums[0]), control.covered
        edges[np.ix_(covered, covered)] = unit_size(residuals.edges)
        edge_sums += [np.outer(covered, covered), edges, edges**2]
        features = np.zeros((len(covered), residuals.features.shape[1]))
        features[covered] = relative(residuals.features)
        trait_sums.append([np.broadcast_to(covered[:, None], features.shape), features, features**2])
    return ControlStatistics(as_correlation(total), *_moments(*edge_sums), *_moments(*np.sum(trait_sums, axis=0)))


def _moments(count: Floats, total: Floats, squares: Floats) -> tuple[Floats, Floats]:
    mean = total / (count + 1)
    scatter = squares - total * mean
    variance = (scatter + POOLED_SPREAD_CONTROLS * scatter.sum() / count.sum()) / (count + POOLED_SPREAD_CONTROLS)
    return mean.astype(np.float32), np.sqrt(variance + 1e-6).astype(np.float32)
