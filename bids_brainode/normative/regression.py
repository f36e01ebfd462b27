"""Bayesian regression of scores' mean and spread on a design.

Every effect is shrunk, and what stays unknown about it widens the predicted spread. That is how a site with
few controls, or an amount of data that no control had, gets a wider null.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from bids_brainode.arrays import Floats
from bids_brainode.normative.design import INTERCEPT
from bids_brainode.normative.people import ACQUISITION, SITE

# First guesses at the variance of an effect, as a share of the residual variance, worth this many observed effects.
SITE_VARIANCE, OTHER_VARIANCE, GUESS_WEIGHT = 0.1, 0.03, 3.0
LIKE_SITE = [SITE, *ACQUISITION]
# The prior variance of each effect on the log variance.
SPREAD_VARIANCE = 0.04
# The variance of one output leans on that of all, as if from this many more controls.
POOLED_CONTROLS = 60
ITERATIONS = 20


@dataclass(frozen=True)
class Regression:
    """A fit to several outputs at once, such as the regions, which share their priors.

    Attributes
    ----------
    weights : (columns, outputs)
    uncertainty : (columns, columns)
        The posterior covariance of each output's weights, as a share of its variance.
    variance : (outputs,)
    spread_weights : (columns,)
        Effects on the log variance.
    site_variance, spread_information : ()
        The prior variance of a site's effect, and how much one person tells about a log variance.
    """

    weights: Floats
    uncertainty: Floats
    variance: Floats
    spread_weights: Floats
    site_variance: Floats
    spread_information: Floats

    def standardise(self, rows: Floats, values: Floats, *, fitted: bool = False) -> Floats:
        """Set `values` (..., outputs) against what `rows` (..., columns) predict.

        The residuals of people who were `fitted` are smaller than a newcomer's, and are scaled to match.
        """
        leverage = ((rows @ self.uncertainty) * rows).sum(-1)
        share = np.exp(rows @ self.spread_weights) * ((1 - leverage).clip(min=0.1) if fitted else 1 + leverage)
        return (values - rows @ self.weights) / np.sqrt(share[..., None] * self.variance)


def fit_regression(rows: Floats, terms: Sequence[str], values: Floats, least_unseen: float = 0.0) -> Regression:
    """Fit (people, outputs) `values`, which may have NaN, on (people, columns) `rows`, whose first column is 1.

    The effect of a site that nobody in `rows` comes from has a variance of at least `least_unseen`.
    """
    seen = ~np.isnan(values)
    overall = np.nanmean(values)
    centres = overall + np.nansum(values - overall, 0) / (seen.sum(0) + 1)
    filled = np.where(seen, values, centres) - overall
    weights, uncertainty, site_variance = _fit_means(rows, np.array(terms), filled)
    unseen = np.isin(terms, LIKE_SITE) & ~rows.any(0)
    uncertainty[unseen, unseen] = uncertainty[unseen, unseen].clip(min=least_unseen)
    leverage = ((rows @ uncertainty) * rows).sum(1, keepdims=True)
    squares = seen * (filled - rows @ weights) ** 2 / (1 - leverage)
    # One or two extreme controls must not set everyone's unit.
    squares = squares.clip(max=np.sort(squares, axis=None)[-min(3, squares.size)])
    # A variance of 1, the scale of all scores, counts as one more observation.
    pooled = (squares.sum() + 1) / (seen.sum() + 1)
    variance = (squares.sum(0) + POOLED_CONTROLS * pooled) / (seen.sum(0) + POOLED_CONTROLS)
    ratios = (squares / variance).sum(1) / seen.sum(1)
    information = 1 / max(float(ratios.var()), 2 / values.shape[1])
    weights[0] += overall
    spread_weights = _fit_log_variance(rows, ratios, information)
    return Regression(weights, uncertainty, variance, spread_weights, np.array(site_variance), np.array(information))


def _fit_means(rows: Floats, terms: np.ndarray, values: Floats) -> tuple[Floats, Floats, float]:
    """Ridge regression, with each term's prior variance chosen by MacKay's evidence updates."""
    guess = np.where(np.isin(terms, LIKE_SITE), SITE_VARIANCE, OTHER_VARIANCE)
    guess[terms == INTERCEPT] = 1.0
    same_term = (terms[:, None] == terms).astype(float)
    gram, moments, total = rows.T @ rows, rows.T @ values, np.square(values).sum()
    prior = guess
    for _ in range(ITERATIONS):
        uncertainty = np.linalg.inv(gram + np.diag(1 / prior))
        weights = uncertainty @ moments
        noise = (total - np.vdot(weights, moments) + 1) / values.size
        determined = (1 - uncertainty.diagonal() / prior) * values.shape[1]
        found = np.square(weights).sum(1) / noise
        prior = (same_term @ found + GUESS_WEIGHT * guess) / (same_term @ determined + GUESS_WEIGHT)
    # One site alone says nothing of how sites differ.
    return weights, uncertainty, prior[-1] if (terms == SITE).sum() > 1 else SITE_VARIANCE


def _fit_log_variance(rows: Floats, ratios: Floats, information: float) -> Floats:
    """Gamma regression with a log link, by Fisher scoring with bounded steps."""
    penalty = np.full(rows.shape[1], 1 / SPREAD_VARIANCE)
    penalty[0] = 1
    inverse = np.linalg.inv(information * rows.T @ rows + np.diag(penalty))
    weights = np.zeros(rows.shape[1])
    for _ in range(ITERATIONS):
        gradient = information * rows.T @ (ratios * np.exp(-rows @ weights) - 1) - penalty * weights
        step = inverse @ gradient
        weights += step / max(1, np.abs(rows @ step).max())
    return weights


def add_site(regression: Regression, rows: Floats, values: Floats) -> Regression:
    """Append a column for a new site, from its controls' `rows` (without that column) and `values`."""
    count, seen = len(rows), ~np.isnan(values)
    residuals = np.where(seen, values - rows @ regression.weights, 0) / np.sqrt(regression.variance)
    means = residuals.sum(0) / seen.sum(0).clip(min=1)
    # A site may differ more than those of the reference did.
    prior = max(float(regression.site_variance), float(np.square(means).mean()) - 1 / max(count, 1))
    effects = residuals.sum(0) / (seen.sum(0) + 1 / prior)
    doubt = 1 / (count + 1 / prior)
    ratios = (seen * (residuals - effects) ** 2).sum(1) / seen.sum(1) / (1 - doubt)
    ratios /= np.exp(rows @ regression.spread_weights)
    prior_people = 1 / (SPREAD_VARIANCE * float(regression.spread_information))
    return Regression(
        np.vstack([regression.weights, effects * np.sqrt(regression.variance)]),
        block_diag(regression.uncertainty, doubt),
        regression.variance,
        np.append(regression.spread_weights, np.log((ratios.sum() + prior_people) / (count + prior_people))),
        regression.site_variance,
        regression.spread_information,
    )
