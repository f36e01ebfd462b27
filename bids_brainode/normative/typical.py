"""What is typical of the controls: their correlations, and the mean and spread of their residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats, Mask
from bids_brainode.normative.conditional import Residuals, find_residuals
from bids_brainode.normative.recording import Recording

# The spread of one edge or region leans on the spread of all of them, as if from this many more controls.
POOLED_SPREAD_CONTROLS = 25


@dataclass(frozen=True)
class Typical:
    """`correlation`, `edge_mean` and `edge_spread` are (regions, regions); the others (regions, traits)."""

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


def fit_typical(total: Floats, controls: Sequence[Recording]) -> Typical:
    """Summarise `controls`, whose correlations are part of `total`. Each is set against the others alone."""
    edge_sums = np.zeros((3, *total.shape), np.float32)
    trait_sums = []
    for control in controls:
        residuals = residuals_of(control, as_correlation(total - control.correlation()))
        edges, covered = np.zeros_like(edge_sums[0]), control.covered
        edges[np.ix_(covered, covered)] = unit_size(residuals.edges)
        edge_sums += [np.outer(covered, covered), edges, edges**2]
        traits = np.zeros((len(covered), residuals.traits.shape[1]))
        traits[covered] = relative(residuals.traits)
        trait_sums.append([np.broadcast_to(covered[:, None], traits.shape), traits, traits**2])
    return Typical(as_correlation(total), *_moments(*edge_sums), *_moments(*np.sum(trait_sums, axis=0)))


def _moments(count: Floats, total: Floats, squares: Floats) -> tuple[Floats, Floats]:
    mean = total / (count + 1)
    scatter = squares - total * mean
    variance = (scatter + POOLED_SPREAD_CONTROLS * scatter.sum() / count.sum()) / (count + POOLED_SPREAD_CONTROLS)
    return mean.astype(np.float32), np.sqrt(variance + 1e-6).astype(np.float32)
