"""Adjust held-out scores for covariates and the amount of data, and pool the controls' into nulls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats, Mask
from bids_brainode.normative.detector import Findings
from bids_brainode.normative.nulls import as_null
from bids_brainode.normative.regression import Regression, add_site, fit_regression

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
