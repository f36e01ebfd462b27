"""The null distribution of t, by shuffling the tested regressor and refitting (Smith's method in Winkler et al., 2014).

Permuting people within blocks is exact when the groups are alike, however skewed the data. It fails when a small group
has the larger variance, even with a robust t. Flipping people's signs allows for any variance, but assumes symmetry.
So a small study gets both, and a finding must beat each. In a paired design, a flip swaps the person's two sessions.
Both work on data in which each group is scaled to the same variance, so that a noisy group cannot blur the others.
A permuted group keeps the share that it has in the real standard error, and so t keeps its real tails and skew.

Relatives are flipped together. Whole families trade places with others of the same size and blocks, and relatives with
each other (Winkler et al., 2015).
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from bids_brainode.arrays import Floats, Integers
from bids_brainode.stats.design import TINY, Design, residualise
from bids_brainode.stats.glm import Model
from bids_brainode.stats.repeated_design import centred
from bids_brainode.stats.repeated_model import JointBatch, RepeatedModel
from bids_brainode.stats.squared_t import SquaredT, product
from bids_brainode.stats.standard_errors import Clusters, unexplained

# From here on, t is so nearly normal that unequal variance no longer changes its tails, and permuting is enough.
MANY_DOF = 250
# Threads take whole batches, so that their number cannot change a sum.
BATCH = 250
GPU_BATCH = 5_000
# A shuffle that repeats the real design must tie with it, though it is computed in single precision.
TIE = 1 - 1e-4
# A part across the regressor of this length moves a t of 5 by about a thousandth of itself.
NEGLIGIBLE = 2e-4
# A larger family has so many pairs of members that a product of its own is cheaper.
LARGEST_BY_PAIRS = 16
# Permutations that must leave more of the regressor in place would mostly repeat the real effect.
MOST_KEPT = 0.25


@dataclass(frozen=True)
class ShuffleBatch:
    """Some shuffles, in the form that lets matrix products refit them.

    With the `regressor` x at unit length and its HC2 `weights` w, both (people, shuffles), the slope of residuals r is
    b = x.r, and its variance is w.(r - bx)^2. Writing wx as `along` * x + a, with a across x, makes that
    w.r^2 - b * `correction`.r, where `correction` is `along` * x + 2a. For two large groups a is next to nothing, and
    `correction` is then None, which saves a product.

    With relatives, r^2 and w have a row for each pair of them too. A large family instead has its members and their
    weights in `large`.
    """

    shuffles: slice
    regressor: torch.Tensor
    weights: torch.Tensor
    along: torch.Tensor
    correction: torch.Tensor | None
    large: list[tuple[torch.Tensor, torch.Tensor]]

    def squared_t(self, residuals: torch.Tensor, squares: torch.Tensor) -> SquaredT:
        """Compute each feature's t in each shuffle, from the residuals and their `squares` by pair of relatives."""
        slope = product(residuals, self.regressor)
        correction = slope * self.along if self.correction is None else product(residuals, self.correction)
        variance = product(squares, self.weights).addcmul_(slope, correction, value=-1)
        for members, weights in self.large:
            variance += (residuals[:, members] @ weights).square_()
        # The correction has served, and its memory is still in the processor's cache.
        return SquaredT(torch.mul(slope, slope, out=correction).div_(variance.clamp_(min=1e-12)), slope)

    def pooled_f(self, gram: torch.Tensor, products: torch.Tensor) -> Floats:
        """Compute each shuffle's summed squared effects over its summed variances, from the residuals' `gram`."""
        projected = gram @ self.regressor
        effects = (projected * self.regressor).sum(0)
        correction = self.along * effects if self.correction is None else (projected * self.correction).sum(0)
        variance = products @ self.weights - correction
        for members, weights in self.large:
            variance += (gram[members[:, None], members] @ weights * weights).sum(0)
        return (effects / variance.clamp_(min=1e-12)).cpu().numpy()


@dataclass(frozen=True)
class Refit:
    """What all shuffles share: an orthonormal basis of the `nuisance`, and the families."""

    nuisance: Floats
    clusters: Clusters
    device: torch.device
    largest_by_pairs: int = LARGEST_BY_PAIRS

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """Both members of each pair within a small family, counting each person with themselves."""
        found = [np.empty((2, 0), int)]
        for members in self.clusters.by_size:
            if (size := members.shape[1]) <= self.largest_by_pairs:
                found.append(np.array([members[:, side].ravel() for side in np.triu_indices(size)]))
        first, second = np.concatenate(found, axis=1)
        return first, second

    def batch(self, regressors: Floats, start: int, cells: Integers | None = None) -> ShuffleBatch | JointBatch:
        """Prepare (rows, shuffles, columns) regressors, of which the first is shuffle number `start`.

        If they were permuted, the (rows, shuffles) `cells` are those that they came from.
        """
        tested = residualise(regressors.reshape(len(regressors), -1), self.nuisance).reshape(regressors.shape)
        is_single = regressors.shape[-1] == 1
        if is_single:
            tested /= np.linalg.norm(tested, axis=0).clip(TINY * np.linalg.norm(regressors, axis=0))
        else:
            tested = np.linalg.svd(tested.transpose(1, 0, 2), full_matrices=False)[0].transpose(1, 0, 2)
        scale = 1 if cells is None else _to_real_shares(regressors, tested, cells)
        if is_single:
            return self._single(tested[..., 0], self._error_weights(tested[..., 0]) * scale, start)
        return self._joint(tested, self._joint_error_weights(tested) * np.atleast_3d(scale), start)

    def _single(self, tested: Floats, weights: Floats, start: int) -> ShuffleBatch:
        overlap = self.clusters.total(weights * tested)
        along = np.square(overlap).sum(0)
        across = residualise(weights * overlap[self.clusters.codes] - along * tested, self.nuisance)
        negligible = np.linalg.norm(across, axis=0).max() < NEGLIGIBLE
        first, second = self.pairs
        large: list[Integers] = []
        for families in self.clusters.by_size:
            if families.shape[1] > self.largest_by_pairs:
                large.extend(families)
        # Two different members stand for both of their orders.
        pair_counts = np.where(first == second, 1, 2)[:, None]
        return ShuffleBatch(
            shuffles=slice(start, start + tested.shape[1]),
            regressor=self.tensor(tested),
            weights=self.tensor(weights[first] * weights[second] * pair_counts),
            along=self.tensor(along),
            correction=None if negligible else self.tensor(along * tested + 2 * across),
            large=[(torch.tensor(family, device=self.device), self.tensor(weights[family])) for family in large],
        )

    def _joint(self, tested: Floats, weights: Floats, start: int) -> JointBatch:
        first, second = self.pairs
        pair_counts = np.where(first == second, 1, 2)[:, None]
        across = np.empty(tested.shape)
        for members in self.clusters.by_size:
            of_family = weights[members].transpose(0, 2, 1, 3)
            overlap = of_family.swapaxes(2, 3) @ tested[members].transpose(0, 2, 1, 3)
            across[members] = (of_family @ overlap).transpose(0, 2, 1, 3)
        return JointBatch(
            shuffles=slice(start, start + tested.shape[1]),
            regressors=self.tensor(np.ascontiguousarray(tested.transpose(2, 0, 1))),
            weights=self.tensor(np.einsum("psk,psk->ps", weights[first], weights[second]) * pair_counts),
            across=self.tensor(np.ascontiguousarray(across.transpose(2, 0, 1))),
            along=self.tensor(np.einsum("vsj,vsk->jks", tested, across)),
        )

    def _joint_error_weights(self, tested: Floats) -> Floats:
        """Correct (rows, shuffles, columns) for the nuisance's leverage, and then for each column's own."""
        return np.stack([self._error_weights(column) for column in tested.transpose(2, 0, 1)], axis=2)

    def _error_weights(self, tested: Floats) -> Floats:
        """Correct for the nuisance's leverage, and then for the regressor's.

        That is HC2 for someone alone. For a family it is next to CR2, without a decomposition in each shuffle.
        """
        if not self.clusters.has_relatives:
            return tested / np.sqrt((1 - np.square(self.nuisance).sum(1, keepdims=True) - tested**2).clip(1e-3))
        weights = np.empty(tested.shape)
        for members, inverse_root in zip(self.clusters.by_size, self._inverse_roots, strict=True):
            inflated = inverse_root @ tested[members]
            weights[members] = inflated / np.sqrt((1 - np.square(inflated).sum(1, keepdims=True)).clip(1e-3))
        return weights

    @cached_property
    def _inverse_roots(self) -> list[Floats]:
        """For each size of family, the inverse square roots of their blocks of the identity less the hat matrix."""
        roots = []
        for members in self.clusters.by_size:
            remaining, axes = unexplained(self.nuisance, members)
            roots.append(axes / np.sqrt(remaining.clip(TINY))[:, None] @ axes.transpose(0, 2, 1))
        return roots

    def tensor(self, values: Floats) -> torch.Tensor:
        # A GPU may be set to round single-precision products to 10 bits.
        dtype = torch.float32 if self.device.type == "cpu" else torch.float64
        return torch.tensor(values, device=self.device, dtype=dtype)


@dataclass(frozen=True)
class Shuffles:
    """`count` shuffles by each of `schemes` (permutations, sign flips, or both), one scheme after the other.

    `repeats` is the most shuffles of one scheme that are the real design again, or its mirror image.
    """

    schemes: tuple[str, ...]
    count: int
    model: Model
    refit: Refit
    repeats: int
    batches: list[ShuffleBatch | JointBatch]
    pool: ThreadPoolExecutor

    def __len__(self) -> int:
        return len(self.schemes) * self.count

    def each_t(self, residuals: Floats, use: Callable[[slice, SquaredT], None]) -> None:
        """Pass (features, shuffles) t-values to `use`, a batch at a time, and from several threads."""
        values = self.refit.tensor(self.model.whiten(residuals)).T.contiguous()
        first, second = self.refit.pairs
        squares = values[:, first] * values[:, second] if self.refit.clusters.has_relatives else values * values
        list(self.pool.map(lambda batch: use(batch.shuffles, batch.squared_t(values, squares)), self.batches))

    def pooled_f(self, gram: Floats) -> tuple[float, Floats]:
        """Divide the summed squared effects by the summed variances: observed, and in each shuffle.

        It needs only the (people, people) `gram` matrix of the residuals.
        """
        whiten = self.model.whiten
        real = replace(self.refit, nuisance=self.model.nuisance).batch(self.model.tested[:, None], 0)
        observed = real.pooled_f(self.refit.tensor(gram), self.refit.tensor(gram[self.refit.pairs]))
        whitened = self.refit.tensor(whiten(whiten(gram).T))
        products = whitened[self.refit.pairs]
        null = self.pool.map(lambda batch: batch.pooled_f(whitened, products), self.batches)
        return float(observed[0]), np.concatenate(list(null))

    def p(self, observed: Floats, null: Floats) -> Floats:
        """Compute the share of a (shuffles,) `null` that reaches each observed value: the largest over the schemes."""
        below = [np.searchsorted(scheme, TIE * observed) for scheme in np.sort(null.reshape(-1, self.count))]
        reaching = np.maximum(self.count - np.min(below, axis=0), self.repeats)
        return np.where(np.isnan(observed), np.nan, (1 + reaching) / (1 + self.count))


@contextmanager
def shuffled(model: Model, count: int, seed: int, threads: int, device: torch.device) -> Iterator[Shuffles]:
    """Draw the shuffles, and keep the threads that work on them."""
    design = model.design
    rng = np.random.default_rng(seed)
    tested = model.tested * np.sqrt(model.variances)[:, None]
    if isinstance(model, RepeatedModel):
        refit = Refit(model.whitened_nuisance, model.complete.clusters, device, largest_by_pairs=len(tested))
    else:
        refit = Refit(model.whitened_nuisance, design.clusters, device)
    real = np.linalg.qr(tested)[0]
    schemes = _schemes(model)
    size = BATCH if device.type == "cpu" else GPU_BATCH
    permute = _permuter(design)
    batches = []
    repeats = np.zeros(len(schemes), int)
    for number, scheme in enumerate(schemes):
        # Drawn a shuffle at a time, so that the size of a batch does not change them.
        for start in range(0, count, size):
            draws = min(size, count - start)
            if scheme == "permutations":
                regressors, cells = _permuted(model, permute(rng, draws).T)
            else:
                flipped = rng.random((draws, len(refit.clusters))) < 0.5
                regressors = np.where(flipped.T[refit.clusters.codes, :, None], -tested[:, None], tested[:, None])
                cells = None
            shared = np.square(np.tensordot(real, regressors, (0, 0))).sum((0, 2))
            repeats[number] += np.sum(shared > (1 - 1e-12) * np.square(regressors).sum((0, 2)))
            batches.append(refit.batch(regressors, number * count + start, cells))
    with worker_threads(threads if device.type == "cpu" else 1) as pool:
        yield Shuffles(schemes, count, model, refit, int(repeats.max()), batches, pool)


def _permuted(model: Model, orders: Integers) -> tuple[Floats, Integers]:
    """Give the (rows, shuffles, columns) regressors of (people, shuffles) `orders`, and the cells they came from."""
    tested = residualise(model.design.tested, model.design.nuisance)
    if not isinstance(model, RepeatedModel):
        return (tested * np.sqrt(model.variances))[orders, None], model.design.cells[orders]
    # People trade their groups, and keep their own sessions.
    design = model.design
    spread = np.empty(len(tested))
    spread[design.persons] = np.sqrt(model.variances)
    regressors = centred(design.by_session((tested * spread)[orders]), model.complete.persons)
    return regressors.reshape(len(regressors), orders.shape[1], -1), design.cells[orders][design.persons]


def _to_real_shares(regressors: Floats, tested: Floats, cells: Integers) -> Floats:
    """Scale the error weights, so that each cell has the share of the variance that it had before it was permuted.

    Refitting the nuisance evens the shares out. The null would then be that of groups with equal spread, whose t has
    lighter tails and less skew than that of a small group with the larger spread.
    """
    before = np.square(regressors).sum(2)
    before /= before.sum(0)
    after = np.square(tested).mean(2)
    scale = np.ones(cells.shape)
    for cell in range(cells.max() + 1):
        inside = cells == cell
        ratio = before.sum(0, where=inside) / after.sum(0, where=inside).clip(TINY)
        scale = np.where(inside, np.sqrt(ratio), scale)
    return scale


def _schemes(model: Model) -> tuple[str, ...]:
    """Choose how to shuffle: by permutations, by sign flips, or by both."""
    design = model.design
    if design.blocks is None:
        return ("sign flips",)
    if not design.clusters.has_relatives:
        return ("permutations", "sign flips") if model.dof < MANY_DOF else ("permutations",)
    # If patients come in pairs and controls alone, say, no patient can take a control's place.
    tested = pd.Series(residualise(design.tested, design.nuisance))
    kept = tested.groupby([_family_kinds(design.clusters, design.blocks), design.blocks]).transform("mean")
    if model.dof < MANY_DOF and kept @ kept < MOST_KEPT * (tested @ tested):
        return ("permutations", "sign flips")
    return ("sign flips",)


def _permuter(design: Design) -> Callable[[np.random.Generator, int], Integers]:
    """Make the function that draws so many (permutations, people) orders."""
    clusters = design.clusters
    people = len(design.rows)
    blocks = np.zeros(people, int) if design.blocks is None else design.blocks
    if not clusters.has_relatives:
        return lambda rng, count: orders_within(blocks, rng.random((count, people)))
    kinds = _family_kinds(clusters, blocks)
    places = np.lexsort((blocks, clusters.codes, kinds))

    def permute(rng: np.random.Generator, count: int) -> Integers:
        of_people, of_families = np.split(rng.random((count, people + len(clusters))), [people], axis=1)
        orders = np.empty((count, people), int)
        orders[:, places] = np.lexsort((blocks + of_people, kinds + of_families[:, clusters.codes]))
        return orders

    return permute


def _family_kinds(clusters: Clusters, blocks: Integers) -> Integers:
    """Give each person a code that is shared by all families with as many members in each block."""
    kinds = np.empty(len(blocks), int)
    used = 0
    for members in clusters.by_size:
        distinct, codes = np.unique(np.sort(blocks[members]), axis=0, return_inverse=True)
        kinds[members] = used + codes.reshape(-1, 1)
        used += len(distinct)
    return kinds


def orders_within(blocks: Integers, draws: Floats) -> Integers:
    """Make a permutation within `blocks` from each row of uniform (permutations, people) `draws`."""
    orders = np.empty(draws.shape, int)
    orders[:, np.argsort(blocks, kind="stable")] = np.argsort(blocks + draws, axis=1)
    return orders


@contextmanager
def worker_threads(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Open a pool in which each thread computes on one core, so that results do not depend on their number."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(1), ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=[1]) as pool:  # type: ignore[call-overload]
            yield pool
    finally:
        torch.set_num_threads(before)
