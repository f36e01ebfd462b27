"""What lacking some regions, as to a lesion mask, does to the measures of the rest in a typical control.

A region whose partners are lost is predicted less well, and its row of the connectome has less contrast. Neither says
anything about the person, so both are taken off.
"""

import numpy as np

from bids_brainode.arrays import Floats, Mask
from bids_brainode.hyperbrain.controls import ControlStatistics, Moments
from bids_brainode.hyperbrain.matrices import among, centre_and_sd, fisher, ridge_inverse
from bids_brainode.hyperbrain.residuals import (
    CONFORMITY,
    PREDICTABILITY,
    PROFILE,
    RIDGE,
    STRENGTH,
    UNEXPLAINED,
    residual_weights,
)


def allow_for_loss(
    features: Floats, departures: Floats, controls: ControlStatistics, covered: Mask
) -> tuple[Floats, Floats]:
    """Give the (covered regions, RESIDUAL_FEATURES) and DEPARTURES that the person would have with every region."""
    kept = covered[controls.known]
    if kept.all() or not controls.allows_for_loss:
        return features, departures
    slow = among(controls.connectomes.slow, controls.known)
    broadband = among(controls.connectomes.broadband, controls.known)
    features = features.copy()
    surprise, conformity, strength = _typical_features(slow)[:, kept] - _typical_features(among(slow, kept))
    features[:, PREDICTABILITY] += surprise[:, None]
    features[:, CONFORMITY] += conformity
    features[:, STRENGTH] = np.log((np.exp(features[:, STRENGTH]) + strength).clip(min=1 / len(slow)))
    departures = departures.copy()
    departures[:, UNEXPLAINED] += _typical_unexplained(broadband)[kept] - _typical_unexplained(among(broadband, kept))
    departures[:, PROFILE] -= _lost_likeness(
        -departures[:, PROFILE], broadband, kept, controls.connectomes.coverage.max()
    )
    return features, departures


def shift_of_mean(values: Floats, usual: Moments, controls: ControlStatistics, covered: Mask) -> Floats:
    """Give what must be added to the mean of (covered regions, measures), because regions differ in what is usual."""
    if not controls.allows_for_loss:
        return np.zeros(values.shape[1])
    return centre_and_sd(values)[1] * (usual.mean[controls.known].mean(0) - usual.mean[covered].mean(0))


def _typical_features(correlations: Floats) -> Floats:
    """Give each region's log surprise, conformity and mean squared r, in someone who has just these correlations."""
    precision = ridge_inverse(correlations, RIDGE)
    weights = np.eye(len(precision)) - precision / precision.diagonal()
    shared = correlations @ weights
    predicted = (weights * shared).sum(0)
    unexplained = 1 - 2 * shared.diagonal() + predicted
    fit = shared.diagonal() / np.sqrt(predicted + 1e-12)
    return np.array([np.log(unexplained * precision.diagonal()), fisher(fit), np.square(correlations).mean(0)])


def _typical_unexplained(correlations: Floats) -> Floats:
    weights = residual_weights(correlations)
    return np.log((weights * (correlations @ weights)).sum(0))


def _lost_likeness(likeness: Floats, correlations: Floats, kept: Mask, controls: float) -> Floats:
    """Give how much lower each kept row's Fisher z with the controls' row is, for the contrast that the row has lost.

    The sinh of that `likeness` is the ratio of the row's true contrast to the person's noise. The controls' mean row
    has some of such noise too, which is no contrast.
    """
    contrasts = np.array([_row_contrast(correlations)[kept], _row_contrast(among(correlations, kept))])
    ratios = contrasts * max(np.median(np.sinh(likeness) / contrasts[1]), 0)
    whole, left = np.arcsinh(np.sqrt((ratios**2 - 1 / controls).clip(min=0)))
    lost: Floats = whole - left
    return lost


def _row_contrast(correlations: Floats) -> Floats:
    rows = fisher(correlations)
    np.fill_diagonal(rows, np.nan)
    return np.nanstd(rows, axis=1) + 1e-6
