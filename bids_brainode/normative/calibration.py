"""From scores to z and p: regress out the covariates, in mean and spread, and rank among held-out controls.

Every effect is shrunk, and what stays unknown about it widens the predicted spread. That is how a site with
few controls, or an amount of data that no control had, gets a wider null.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri, ndtri_exp

from bids_brainode.arrays import Floats, Mask
from bids_brainode.hyperbrain.detection import Findings
from bids_brainode.normative.covariates import ACQUISITION, INTERCEPT, SITE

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


MOST_VALUES = 100_000
# A control who is scored again meets their own value in the null, to within rounding.
TIE = 1e-4


def as_null(values: Floats) -> Floats:
    """Sort the finite `values`, which forgets whose they were. Keep evenly spaced ones if there are very many."""
    ordered = np.sort(values[np.isfinite(values)])
    stride = -(-len(ordered) // MOST_VALUES)
    return np.ascontiguousarray(ordered[(len(ordered) - 1) % stride :: stride])


def rank_in(null: Floats, values: Floats) -> Floats:
    """One more than the number of null values above each value."""
    return np.where(np.isnan(values), np.nan, 1 + len(null) - np.searchsorted(null, values + TIE, "right"))


def p_value(null: Floats, values: Floats) -> Floats:
    """The rank over the size of the null plus one. A value that is in the null is set against the others."""
    rank = rank_in(null, values)
    is_member = rank_in(null, values - 2 * TIE) > rank
    return rank / (len(null) + 1 - is_member)


def z_score(null: Floats, values: Floats) -> Floats:
    """The normal quantile of each value's place in the null, whose upper tail is continued as an exponential."""
    count = len(null)
    z = np.interp(values, null, ndtri(np.arange(1, count + 1) / (count + 1)))
    tail = null[-max(2, round(count**0.5)) :]
    # The scores are standardised, so half a unit counts as one more observed excess.
    decay = ((tail - tail[0]).sum() + 0.5) / len(tail)
    above = -ndtri_exp(-np.log(count + 1) - (values - null[-1]).clip(min=0) / decay)
    # Being more ordinary than every control means little, so there only the order is kept.
    return np.where(values > null[-1], above, z - 0.25 * np.log1p((null[0] - values).clip(min=0)))


# Scanners differ most in overall conformity, so it decides a person's score only when it is extreme.
CONFORMITY_HANDICAP = 1.5
# Sites differ in how often a person has one extreme region, far more than their means show.
UNSEEN_SITE_VARIANCE = 0.5
FOUND = ("regions", "peaks", "conformity")


@dataclass(frozen=True)
class Calibration:
    """One fold's regressions: of the regions, their maximum and soft maximum, and the rest of the findings."""

    regions: Regression
    maximum: Regression
    soft_maximum: Regression
    peaks: Regression
    conformity: Regression


@dataclass(frozen=True)
class Adjusted:
    """A person's standardised scores. `as_maximum` puts each region on the scale of the maximum over regions."""

    regions: Floats
    as_maximum: Floats
    person: Floats
    peaks: Floats


@dataclass(frozen=True)
class Nulls:
    """The sorted, adjusted scores of held-out controls."""

    regions: Floats
    maximum: Floats
    person: Floats
    peak: Floats


def _summarise(regions: Floats) -> tuple[Floats, Floats]:
    """The maximum and a soft maximum (..., 1) of adjusted (..., regions)."""
    maximum = np.nanmax(regions, -1, keepdims=True)
    soft = maximum + np.log(np.nanmean(np.exp(regions - maximum), -1, keepdims=True))
    return maximum, np.log(soft.clip(min=0) + 0.1)


def adjust(calibration: Calibration, row: Floats, findings: Findings) -> Adjusted:
    regions = calibration.regions.standardise(row, findings.regions)
    local = calibration.soft_maximum.standardise(row, _summarise(regions)[1])
    overall = np.abs(calibration.conformity.standardise(row, findings.conformity))
    return Adjusted(
        regions,
        calibration.maximum.standardise(row, regions),
        np.maximum(local, overall - CONFORMITY_HANDICAP),
        calibration.peaks.standardise(row, findings.peaks),
    )


def _fit_each(
    rows: Floats, controls: Sequence[Findings], used: Mask, fit: Callable[[str, Floats], Regression]
) -> Calibration:
    values = {name: np.array([getattr(each, name) for each in controls])[used] for name in FOUND}
    fits = {name: fit(name, values[name]) for name in FOUND}
    maximum, soft = _summarise(fits["regions"].standardise(rows[used], values["regions"], fitted=True))
    return Calibration(maximum=fit("maximum", maximum), soft_maximum=fit("soft_maximum", soft), **fits)


def fit_calibration(rows: Floats, terms: Sequence[str], controls: Sequence[Findings], used: Mask) -> Calibration:
    """Fit to the held-out findings of the `used` (controls,), whose (controls, columns) design is `rows`."""

    def fit(name: str, values: Floats) -> Regression:
        return fit_regression(rows[used], terms, values, 0 if name == "regions" else UNSEEN_SITE_VARIANCE)

    return _fit_each(rows, controls, used, fit)


def calibrate_site(old: Calibration, rows: Floats, controls: Sequence[Findings], used: Mask) -> Calibration:
    """Add a site, which is the last column of `rows`, from its `used` controls. Other sites keep their scores."""
    return _fit_each(rows, controls, used, lambda name, values: add_site(getattr(old, name), rows[used, :-1], values))


def pool_nulls(controls: Sequence[Adjusted]) -> Nulls:
    return Nulls(
        as_null(np.concatenate([control.regions for control in controls])),
        as_null(np.array([np.nanmax(control.as_maximum) for control in controls])),
        as_null(np.concatenate([control.person for control in controls])),
        as_null(np.array([control.peaks.max() for control in controls])),
    )
