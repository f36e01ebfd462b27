"""The null distribution of t, by shuffling the tested regressor and refitting (Smith's method in Winkler et al., 2014).

Permuting people within blocks is exact when the groups are alike, however skewed the data. It fails when a small group
has the larger spread, even with a robust t. Flipping each person's sign allows for any spread, but assumes symmetry.
So a small study gets both, and a finding must beat each. In a paired design, a flip swaps the person's two sessions.
Both work on data in which each group is scaled to the same spread, so that a noisy group cannot blur the others.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bids_brainode.arrays import Floats, Integers
from bids_brainode.stats.design import TINY, residualise
from bids_brainode.stats.glm import Model

# From here on, t is so nearly normal that unequal spread no longer changes its tails, and permuting is enough.
MANY_DOF = 250
# Threads take whole batches, so that their number cannot change a sum.
BATCH, GPU_BATCH = 250, 5_000
# A shuffle that repeats the real design must tie with it, though it is computed in single precision.
TIE = 1 - 1e-4
# An `across` of this length moves a t of 5 by about a thousandth of itself.
NEGLIGIBLE = 2e-4


@dataclass(frozen=True)
class Batch:
    """Some shuffles, in the form that lets matrix products refit them.

    With the `regressor` x at unit length and its HC2 `weights` w, both (people, shuffles), the slope of residuals r is
    b = x.r, and its variance is w.(r - bx)^2. Writing wx as `along` * x + `across` makes that
    w.r^2 - `along` * b^2 - 2b * `across`.r. For two groups `across` is next to nothing, and is then None.
    """

    shuffles: slice
    regressor: torch.Tensor
    weights: torch.Tensor
    along: torch.Tensor
    across: torch.Tensor | None

    def t(self, residuals: torch.Tensor, squares: torch.Tensor) -> torch.Tensor:
        slope = residuals @ self.regressor
        variance = (squares @ self.weights).addcmul_(slope * slope, self.along, value=-1)
        if self.across is not None:
            variance.addcmul_(slope, residuals @ self.across, value=-2)
        return slope.div_(variance.clamp_(min=1e-12).sqrt_())

    def pooled_f(self, gram: torch.Tensor) -> Floats:
        spread = gram @ self.regressor
        effects = (spread * self.regressor).sum(0)
        variance = gram.diagonal() @ self.weights - self.along * effects
        if self.across is not None:
            variance -= 2 * (spread * self.across).sum(0)
        return (effects / variance.clamp_(min=1e-12)).cpu().numpy()


@dataclass(frozen=True)
class Shuffles:
    """`count` shuffles by each of `schemes` (permutations, sign flips, or both), one scheme after the other."""

    schemes: tuple[str, ...]
    count: int
    model: Model
    batches: list[Batch]
    pool: ThreadPoolExecutor

    def __len__(self) -> int:
        return len(self.schemes) * self.count

    def each_t(self, residuals: Floats, use: Callable[[slice, torch.Tensor], None]) -> None:
        """Pass (features, shuffles) t-values to `use`, a batch at a time, and from several threads."""
        values = self._tensor(self.model.whiten(residuals)).T.contiguous()
        squares = values * values
        list(self.pool.map(lambda batch: use(batch.shuffles, batch.t(values, squares)), self.batches))

    def pooled_f(self, gram: Floats) -> tuple[float, Floats]:
        """The features' summed squared effects over their summed variances: observed, and in each shuffle.

        It needs only the (people, people) `gram` matrix of the residuals.
        """
        design, whiten = self.model.design, self.model.whiten
        real = _batch(design.nuisance, design.tested[:, None], 0, self.batches[0].regressor.device)
        whitened = self._tensor(whiten(whiten(gram).T))
        null = self.pool.map(lambda batch: batch.pooled_f(whitened), self.batches)
        return float(real.pooled_f(self._tensor(gram))[0]), np.concatenate(list(null))

    def p(self, observed: Floats, null: Floats) -> Floats:
        """The share of a (shuffles,) `null` that reaches each observed value, by the scheme where that is largest."""
        below = [np.searchsorted(own, TIE * observed) for own in np.sort(null.reshape(-1, self.count))]
        return np.where(np.isnan(observed), np.nan, (1 + self.count - np.min(below, axis=0)) / (1 + self.count))

    def _tensor(self, values: Floats) -> torch.Tensor:
        return torch.from_numpy(values).to(self.batches[0].regressor)


@contextmanager
def shuffled(model: Model, count: int, seed: int, threads: int, device: torch.device) -> Iterator[Shuffles]:
    """Draw the shuffles, and keep the threads that work on them."""
    design, rng = model.design, np.random.default_rng(seed)
    tested = residualise(design.tested, design.nuisance) * np.sqrt(model.variances)
    permutes = design.blocks is not None
    schemes = ("permutations",) * permutes + ("sign flips",) * (not permutes or model.dof < MANY_DOF)
    size, batches = BATCH if device.type == "cpu" else GPU_BATCH, []
    for number, scheme in enumerate(schemes):
        # Drawn a shuffle at a time, so that the size of a batch does not change them.
        for start in range(0, count, size):
            draws = rng.random((min(size, count - start), len(tested)))
            if design.blocks is not None and scheme == "permutations":
                regressors = tested[orders_within(design.blocks, draws)]
            else:
                regressors = np.where(draws < 0.5, -tested, tested)
            batches.append(_batch(model.whitened_nuisance, regressors.T, number * count + start, device))
    with worker_threads(threads if device.type == "cpu" else 1) as pool:
        yield Shuffles(schemes, count, model, batches, pool)


def orders_within(blocks: Integers, draws: Floats) -> Integers:
    """A permutation within `blocks` for each row of uniform (permutations, people) `draws`."""
    orders = np.empty(draws.shape, int)
    orders[:, np.argsort(blocks, kind="stable")] = np.argsort(blocks + draws, axis=1)
    return orders


@contextmanager
def worker_threads(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool in which each thread computes on one core, so that results do not depend on their number."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(1), ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=[1]) as pool:  # type: ignore[call-overload]
            yield pool
    finally:
        torch.set_num_threads(before)


def _batch(nuisance: Floats, regressors: Floats, start: int, device: torch.device) -> Batch:
    own = residualise(regressors, nuisance)
    own /= np.linalg.norm(own, axis=0).clip(TINY * np.linalg.norm(regressors, axis=0))
    weights = own**2 / (1 - np.square(nuisance).sum(1, keepdims=True) - own**2).clip(1e-3)
    along = (weights * own**2).sum(0)
    across = residualise(weights * own - along * own, nuisance)
    negligible = np.linalg.norm(across, axis=0).max() < NEGLIGIBLE

    def tensor(values: Floats) -> torch.Tensor:
        # A GPU may be set to round single-precision products to 10 bits.
        return torch.tensor(values, device=device, dtype=torch.float32 if device.type == "cpu" else torch.float64)

    shuffles = slice(start, start + own.shape[1])
    return Batch(shuffles, tensor(own), tensor(weights), tensor(along), None if negligible else tensor(across))
