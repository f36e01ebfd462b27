"""Least squares for many features at once, with standard errors that allow for unequal spread.

They are HC2, so two groups without covariates give Welch's t. Each feature is fitted on those who have it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.stats.design import FEWEST_PEOPLE, TINY, Design, leverage, residualise, rests_on_one


@dataclass(frozen=True)
class Fit:
    """A value for each feature, NaN where it cannot be tested.

    `residuals` (people, features) are those of the nuisance alone, scaled to unit length, and 0 where missing.
    """

    n: Integers
    effect: Floats
    se: Floats
    dof: Floats
    residuals: Floats

    def table(self) -> pd.DataFrame:
        distinct, places = np.unique(self.dof, return_inverse=True)
        t, margin = self.effect / self.se, self.se * stats.t.isf(0.025, distinct)[places]
        interval = {"ci_low": self.effect - margin, "ci_high": self.effect + margin}
        p = 2 * stats.t.sf(np.abs(t), self.dof)
        return pd.DataFrame({"n": self.n, "effect": self.effect, **interval, "t": t, "dof": self.dof, "p": p})


@dataclass(frozen=True)
class Model:
    """A design, and each person's variance relative to the others'. Effects and t do not depend on those."""

    design: Design
    variances: Floats

    @classmethod
    def of(cls, design: Design, response: Floats) -> "Model":
        """Estimate each cell's variance from all of the (people, features) `response`: one feature's is too noisy."""
        squares, expected = np.zeros((2, len(response)))
        for present, features, basis, tested in _patterns(design, response):
            errors = residualise(response[np.ix_(present, features)], np.column_stack([basis, _unit(tested)])) ** 2
            remaining = 1 - leverage(basis, tested)
            squares[present] += (errors / errors.sum(0).clip(1e-300)).sum(1)
            expected[present] += len(features) * remaining / remaining.sum()
        by_cell = (np.bincount(design.cells, squares) + TINY) / (np.bincount(design.cells, expected) + TINY)
        return cls(design, (by_cell / by_cell.max()).clip(1e-3)[design.cells])

    @cached_property
    def whitened_nuisance(self) -> Floats:
        return np.linalg.qr(self.design.nuisance / np.sqrt(self.variances)[:, None])[0]

    def whiten(self, residuals: Floats) -> Floats:
        """The residuals of a fit that weights each person by the inverse of their variance."""
        scale, basis = np.sqrt(self.variances, dtype=residuals.dtype), self.whitened_nuisance.astype(residuals.dtype)
        return residualise(residuals / scale[:, None], basis)

    @cached_property
    def dof(self) -> float:
        """Of a feature that everyone has."""
        design = self.design
        return _satterthwaite(design.nuisance, residualise(design.tested, design.nuisance), self.variances)

    def fit(self, response: Floats) -> Fit:
        effect, se, dof = np.full((3, response.shape[1]), np.nan)
        residuals = np.zeros(response.shape, np.float32)
        for present, features, basis, tested in _patterns(self.design, response):
            values = response[present][:, features] if len(features) < len(effect) else response[present]
            left = residualise(values, basis)
            estimator = tested / np.square(tested).sum()
            slope = estimator @ left
            weights = estimator**2 / (1 - leverage(basis, tested)).clip(TINY)
            error = np.sqrt(weights @ np.square(left - np.outer(tested, slope)))
            length = np.linalg.norm(left, axis=0)
            # A feature that the model explains completely has only rounding left to test.
            varies = error > 1e-10 * np.linalg.norm(values, axis=0) * np.sqrt(weights.mean())
            effect[features], se[features] = np.where(varies, [slope, error], np.nan)
            dof[features] = np.where(varies, _satterthwaite(basis, tested, self.variances[present]), np.nan)
            residuals[np.ix_(present, features)] = left / np.where(varies, length, np.inf)
        return Fit(np.isfinite(response).sum(0), effect, se, dof, residuals)

    def comparable_t(self, table: pd.DataFrame) -> Floats:
        """Each t of `Fit.table`, as the t with the same p in a feature that everyone has."""
        t, dof = table["t"].to_numpy(copy=True), self.dof
        fewer = np.abs(table["dof"].to_numpy() - dof) > 1e-6
        t[fewer] = np.sign(t[fewer]) * stats.t.isf(table["p"].to_numpy()[fewer].clip(1e-100) / 2, dof)
        return t


def by_presence(values: Floats) -> Iterator[tuple[Mask, Integers]]:
    """The sets of people who have a feature of (people, features) `values`, each with its features."""
    present = ~np.isnan(values)
    if present.all():
        yield present[:, 0], np.arange(values.shape[1])
        return
    alike: dict[bytes, list[int]] = {}
    for feature, pattern in enumerate(np.packbits(present, axis=0).T):
        alike.setdefault(pattern.tobytes(), []).append(feature)
    for features in alike.values():
        yield present[:, features[0]], np.array(features)


def _patterns(design: Design, response: Floats) -> Iterator[tuple[Mask, Integers, Floats, Floats]]:
    """For each set of people who can answer: they, their features, the nuisance basis, and the regressor less that."""
    for present, features in by_presence(response):
        if np.bincount(design.cells, present).min() < FEWEST_PEOPLE:
            continue
        nuisance = design.nuisance[present]
        squares, directions = np.linalg.eigh(nuisance.T @ nuisance)
        basis = nuisance @ (directions[:, squares > TINY] / np.sqrt(squares[squares > TINY]))
        tested = residualise(design.tested[present], basis)
        separable = np.square(tested).sum() > TINY * np.square(design.tested).sum()
        if separable and len(basis) - basis.shape[1] >= 3 and not rests_on_one(basis, tested):
            yield present, features, basis, tested


def _unit(values: Floats) -> Floats:
    return values / np.linalg.norm(values)


def _satterthwaite(basis: Floats, tested: Floats, variances: Floats) -> float:
    """Welch's degrees of freedom for two groups, and close to n less the regressors for a balanced design."""
    shares = _unit(tested) ** 2 * variances
    return float(shares.sum() ** 2 / np.sum(shares**2 / (1 - leverage(basis, tested)).clip(TINY)))
