"""The F of all sessions at once, for many features, and in each shuffle.

F is the sum of squares that the sessions explain, over what their cluster-robust (CR2) covariance leads one to expect:
the ANOVA-type statistic of Brunner, Dette and Munk (1997). With no visit missing and no covariates it is the F of a
repeated-measures ANOVA, and its degrees of freedom are Greenhouse and Geisser's. Whole families are shuffled, so the
sessions may differ in spread and in how they correlate. The root of F takes the place of t at every level.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy import stats

from bids_brainode.arrays import Floats, Integers
from bids_brainode.stats.design import residualise
from bids_brainode.stats.glm import Fit, Model, by_presence, cell_variances
from bids_brainode.stats.repeated_design import JointRegression, RepeatedDesign, centred, with_last
from bids_brainode.stats.squared_t import SquaredT
from bids_brainode.stats.standard_errors import degrees_of_freedom


@dataclass(frozen=True)
class JointFit(Fit):
    """A `Fit` with no signed effect. `dof_effect` and `dof` are the degrees of freedom of `f`."""

    f: Floats
    dof_effect: Floats

    def table(self) -> pd.DataFrame:
        """Tabulate each feature's F and p. The effect, its interval and t are missing."""
        unsigned = {"n": self.n, "effect": np.nan, "ci_low": np.nan, "ci_high": np.nan}
        test = {"t": np.nan, "f": self.f, "dof_effect": self.dof_effect, "dof": self.dof}
        p = stats.f.sf(self.f, self.dof_effect, self.dof)
        return pd.DataFrame({**unsigned, "effect_size": self.effect_size, **test, "p": p})


@dataclass(frozen=True)
class RepeatedModel(Model):
    """A repeated design, and each visit's relative variance. `typical_dof` is the features' mean `dof_effect`."""

    design: RepeatedDesign
    typical_dof: float

    @classmethod
    def of(cls, design: RepeatedDesign, response: Floats) -> "RepeatedModel":  # type: ignore[override]
        """Estimate each cell's variance from all of the (visits, features) `response`."""
        squares, expected = np.zeros((2, len(response)))
        dofs: list[float] = []
        for regression, features in _patterns(design, response):
            present = regression.present
            columns = np.column_stack([regression.nuisance, regression.tested])
            errors = residualise(centred(response[np.ix_(present, features)], regression.persons), columns)
            visits = np.bincount(regression.persons.codes)[regression.persons.codes]
            remaining = 1 - 1 / visits - np.square(columns).sum(1)
            squares[present] += (errors**2 / np.square(errors).sum(0).clip(1e-300)).sum(1)
            expected[present] += len(features) * remaining / remaining.sum()
            dofs.extend(_spread(regression, errors)[1])
        variances = cell_variances(design.cells[design.persons], squares, expected)
        return cls(design, variances, float(np.mean(dofs or [1])))

    @cached_property
    def complete(self) -> JointRegression:
        """The regression of a feature that every visit has."""
        regression = self.design.regression(np.ones(len(self.variances), bool))
        assert regression is not None
        return regression

    @property
    def nuisance(self) -> Floats:
        return self.complete.nuisance

    @property
    def tested(self) -> Floats:
        return self.complete.tested

    @cached_property
    def dof(self) -> float:
        """The degrees of freedom of one contrast, in a feature that every visit has."""
        return self._dof(self.complete)

    def threshold(self, p: float) -> float:
        """Give the root of the F that has this p in a typical feature."""
        return float(np.sqrt(stats.f.isf(p, self.typical_dof, self.typical_dof * self.dof)))

    def fit(self, response: Floats) -> JointFit:
        """Fit each column of a (visits, features) response, on the visits that have it."""
        f, effect_size, dof_effect, dof, unsigned = np.full((5, response.shape[1]), np.nan)
        n = np.zeros(response.shape[1], int)
        residuals = np.zeros(response.shape, np.float32)
        for present, features in by_presence(response):
            n[features] = len(np.unique(self.design.persons[self.design.with_a_second(present)]))
        for regression, features in _patterns(self.design, response):
            values = response[np.ix_(regression.present, features)]
            left = residualise(centred(values, regression.persons), regression.nuisance)
            slopes = regression.tested.T @ left
            variance, effective = _spread(regression, left - regression.tested @ slopes)
            # A feature that the model explains completely has only rounding left to test.
            varies = variance > 1e-20 * np.square(values).mean(0)
            explained = np.where(varies, np.square(slopes).sum(0), np.nan)
            total = np.where(varies, np.square(left).sum(0), np.inf)
            f[features] = explained / variance
            effect_size[features] = explained / total
            dof_effect[features] = np.where(varies, effective, np.nan)
            dof[features] = dof_effect[features] * self._dof(regression)
            residuals[np.ix_(regression.present, features)] = left / np.sqrt(total)
        return JointFit(n, unsigned, unsigned, effect_size, dof, residuals, f, dof_effect)

    def comparable_t(self, table: pd.DataFrame) -> Floats:
        """Give the root of each F, converted to the one with the same p in a feature that every visit has."""
        f = table["f"].to_numpy(copy=True)
        dof_effect = table["dof_effect"].to_numpy()
        dof = dof_effect * self.dof
        fewer = np.abs(table["dof"].to_numpy() - dof) > 1e-6
        # The upper tail is taken as the lower one of 1 / F, which stays exact for the smallest p.
        f[fewer] = 1 / stats.f.ppf(table["p"].to_numpy()[fewer].clip(1e-100), dof[fewer], dof_effect[fewer])
        return np.sqrt(f)

    def _dof(self, regression: JointRegression) -> float:
        variances = self.variances[regression.present]
        each = [
            degrees_of_freedom(
                with_last(regression.nuisance, regression.tested, last), weights, variances, regression.clusters
            )
            for last, weights in enumerate(regression.weights.T)
        ]
        return float(stats.hmean(each))


@dataclass(frozen=True)
class JointBatch:
    """Some shuffles of several tested columns at once, in the form that lets matrix products refit them.

    With the orthonormal `regressors` X, (columns, visits, shuffles), the slopes of residuals r are b = X'r. Their
    summed variance is (r - Xb)'A(r - Xb), where A is zero but for pairs of visits in one family. `weights` has those
    entries, `across` is AX, and `along` is X'AX.
    """

    shuffles: slice
    regressors: torch.Tensor
    weights: torch.Tensor
    across: torch.Tensor
    along: torch.Tensor

    def squared_t(self, residuals: torch.Tensor, squares: torch.Tensor) -> SquaredT:
        """Compute the (features, shuffles) F, from the residuals and their `squares` by pair of visits."""
        slopes = residuals @ self.regressors
        variance = squares @ self.weights
        for column, slope in enumerate(slopes):
            correction = (residuals @ self.across[column]).mul_(-2)
            for other, other_slope in enumerate(slopes):
                correction.addcmul_(other_slope, self.along[column, other])
            variance.addcmul_(slope, correction)
        explained = slopes.square_().sum(0)
        return SquaredT(explained / variance.clamp_(min=1e-12), explained)

    def pooled_f(self, gram: torch.Tensor, products: torch.Tensor) -> Floats:
        """Compute each shuffle's summed squared effects over its summed variances, from the residuals' `gram`."""
        projected = gram @ self.regressors
        effects = torch.einsum("jvs,kvs->jks", projected, self.regressors)
        variance = products @ self.weights - 2 * (projected * self.across).sum((0, 1))
        variance += (effects * self.along).sum((0, 1))
        return (torch.einsum("jjs->s", effects) / variance.clamp_(min=1e-12)).cpu().numpy()


def _patterns(design: RepeatedDesign, response: Floats) -> Iterator[tuple[JointRegression, Integers]]:
    """Yield the regression of each set of visits that can be tested, with their features."""
    for present, features in by_presence(response):
        if regression := design.regression(present):
            yield regression, features


def _spread(regression: JointRegression, errors: Floats) -> tuple[Floats, Floats]:
    """Give the trace of each feature's robust covariance of the slopes, and its effective number of dimensions."""
    scores = np.array([regression.clusters.total(weights[:, None] * errors) for weights in regression.weights.T])
    covariance = np.einsum("jcf,kcf->fjk", scores, scores)
    variance = np.einsum("fjj->f", covariance)
    shares = covariance / variance.clip(1e-300)[:, None, None]
    return variance, 1 / np.square(shares).sum((1, 2)).clip(1 / len(scores))
