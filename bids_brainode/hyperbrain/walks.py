"""BrainWalks: random walks over overlapping hyperedges, drawn in bulk and stripped of the regions' names."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bids_brainode.arrays import Floats, Integers
from bids_brainode.hyperbrain.design import Design
from bids_brainode.hyperbrain.hypergraph import NOBODY, Hyperedges, Hypergraph, fingerprints

DEAD_END = -1
MAX_PROPOSALS = 24


class WalkSampler:
    """Draws each step with probability proportional to exp(time_bias (t - t_previous) / window length).

    A step is proposed by picking a shared region, then one of its windows, then a hyperedge there, so
    the neighbours of a hyperedge are never listed. Rejection makes the distribution exact.
    """

    def __init__(self, graph: Hypergraph, time_bias: float) -> None:
        self.graph = graph
        members, windows = graph.hyperedges.members, graph.hyperedges.windows
        self._fingerprints = fingerprints(members)
        hyperedge, slot = np.nonzero(members != NOBODY)
        # A cell is one region in one window. The spare region at the end is NOBODY, who has no hyperedges.
        shape = (graph.regions + 1, len(graph.starts))
        cells = np.ravel_multi_index((members[hyperedge, slot], windows[hyperedge]), shape)
        self._by_cell = hyperedge[cells.argsort(kind="stable")]
        self._counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        self._firsts = self._counts.cumsum().reshape(shape) - self._counts
        # The total weight of a region's hyperedges up to each window: in logs, as it grows exponentially.
        with np.errstate(divide="ignore"):
            self._reach = np.logaddexp.accumulate(np.log(self._counts) + time_bias * graph.starts / graph.length, 1)
        reach = self._reach[members, windows[:, None]]
        shares = np.exp(reach - reach.max(axis=1, keepdims=True)).cumsum(axis=1)
        self._member_shares = shares / shares[:, -1:]

    def sample(self, scored: Hyperedges, walks: int, steps: int, rng: np.random.Generator) -> Integers:
        """Walk from each member of `scored`, in row order. Return (members, walks, steps) hyperedge rows.

        The first step holds that member. No step has the scored hyperedge's own set of regions, in any
        window: only a real hyperedge could meet itself, which would give it away. A walk that finds no
        step is `DEAD_END` from there on.
        """
        owner, slot = np.nonzero(scored.members != NOBODY)
        origins = scored.members[owner, slot].repeat(walks)
        windows = scored.windows[owner].repeat(walks)
        barred = fingerprints(scored.members)[owner].repeat(walks)
        path = np.full((len(origins), steps), DEAD_END)
        path[:, 0] = self._first_step(origins, windows, barred, rng)
        for step in range(1, steps):
            path[:, step] = self._next_step(path[:, step - 1], barred, rng)
        return path.reshape(len(owner), walks, steps)

    def _first_step(
        self, origins: Integers, windows: Integers, barred: NDArray[np.uint64], rng: np.random.Generator
    ) -> Integers:
        chosen = np.full(len(origins), DEAD_END)
        waiting = np.flatnonzero(self._reach[origins, windows] > -np.inf)
        for _ in range(MAX_PROPOSALS):
            proposed = self._propose(origins[waiting], windows[waiting], rng)
            accepted = self._fingerprints[proposed] != barred[waiting]
            chosen[waiting[accepted]] = proposed[accepted]
            if not len(waiting := waiting[~accepted]):
                break
        return chosen

    def _next_step(self, previous: Integers, barred: NDArray[np.uint64], rng: np.random.Generator) -> Integers:
        hyperedges = self.graph.hyperedges
        chosen = np.full(len(previous), DEAD_END)
        waiting = np.flatnonzero(previous != DEAD_END)
        for _ in range(MAX_PROPOSALS):
            here = previous[waiting]
            slot = (self._member_shares[here] > rng.random((len(here), 1))).argmax(axis=1)
            proposed = self._propose(hyperedges.members[here, slot], hyperedges.windows[here], rng)
            # A neighbour is proposed once through each region that it shares, so thin it by their number.
            accepted = rng.random(len(here)) * _overlap(hyperedges.members[here], hyperedges.members[proposed]) < 1
            accepted &= (proposed != here) & (self._fingerprints[proposed] != barred[waiting])
            chosen[waiting[accepted]] = proposed[accepted]
            if not len(waiting := waiting[~accepted]):
                break
        return chosen

    def _propose(self, regions: Integers, latest: Integers, rng: np.random.Generator) -> Integers:
        """Draw one of each region's hyperedges, from window `latest` or before, by its weight."""
        level = self._reach[regions, latest] - rng.standard_exponential(len(regions))
        windows = (self._reach[regions] >= level[:, None]).argmax(axis=1)
        offsets = (rng.random(len(regions)) * self._counts[regions, windows]).astype(int)
        return self._by_cell[self._firsts[regions, windows] + offsets]


def _overlap(first: Integers, second: Integers) -> Integers:
    """How many regions two lists of hyperedges share, row by row."""
    merged = np.sort(np.concatenate([first, second], axis=1, dtype=np.int32), axis=1)
    return ((merged[:, 1:] == merged[:, :-1]) & (merged[:, 1:] != NOBODY)).sum(axis=1)


@dataclass(frozen=True)
class AnonymousWalks:
    """The walks from the members of some scored hyperedges. Position 0 is the scored hyperedge itself.

    Attributes
    ----------
    sets : list of (hyperedges, size, 2 (steps + 1) + features of the regions)
        The hyperedges met, with a tensor per size, as padding would double the work.
    paths : (members, walks, steps + 1)
        Rows of the joined `sets`. A dead end is one past the last.
    lags : (members, walks, steps + 1)
        How far back in time each position lies, in window lengths.
    features : (members, features)
    present : (scored, max_size)
        Which scored hyperedge each member belongs to, in row order.
    """

    sets: list[Tensor]
    paths: Tensor
    lags: Tensor
    features: Tensor
    present: Tensor


def anonymous_walks(
    sampler: WalkSampler, scored: Hyperedges, design: Design, rng: np.random.Generator, device: torch.device
) -> AnonymousWalks:
    """Sample walks from the members of `scored`, and strip them of all that names a region."""
    graph = sampler.graph
    present = scored.members != NOBODY
    owner = np.nonzero(present)[0]
    steps = sampler.sample(scored, design.walks, design.steps, rng)
    walker, walk, step = np.nonzero(steps != DEAD_END)
    met = graph.hyperedges[steps[walker, walk, step]]

    shape = (graph.regions + 1, design.steps + 1)
    own = _visits(met.members, walker, step, (len(owner), *shape), design.walks)
    everyone = _visits(met.members, owner[walker], step, (len(scored), *shape), design.walks)
    own[np.arange(len(owner)), scored.members[present], 0] = everyone[owner, scored.members[present], 0] = 1
    fellows = present.sum(axis=1, dtype=np.float32) - 1

    rows = np.concatenate([scored.members[owner], met.members])
    viewers = np.concatenate([np.arange(len(owner)), walker])
    sizes = (rows != NOBODY).sum(axis=1)
    sets = []
    for size in np.unique(sizes):
        regions, viewer = rows[sizes == size, :size], viewers[sizes == size, None]
        in_own = own[viewer, regions]
        in_others = (everyone[owner[viewer], regions] - in_own) / fellows[owner[viewer], None]
        sets.append(np.concatenate([in_own, in_others, graph.met[regions]], axis=-1))

    places = sizes.argsort(kind="stable").argsort()
    paths = np.full((len(owner), design.walks, design.steps + 1), len(rows))
    paths[:, :, 0] = places[: len(owner), None]
    paths[walker, walk, step + 1] = places[len(owner) :]
    lags = np.zeros(paths.shape, dtype=np.float32)
    lags[walker, walk, step + 1] = (
        graph.starts[scored.windows[owner[walker]]] - graph.starts[met.windows]
    ) / graph.length
    return AnonymousWalks(
        [torch.as_tensor(identities, device=device) for identities in sets],
        *(torch.as_tensor(array, device=device) for array in (paths, lags, scored.features[present], present)),
    )


def _visits(members: Integers, walker: Integers, step: Integers, shape: tuple[int, int, int], walks: int) -> Floats:
    """Count per walk, as (walkers, regions + 1, positions), the regions of the hyperedges that were met."""
    row, slot = np.nonzero(members != NOBODY)
    visits = np.zeros(shape, dtype=np.float32)
    cells = np.ravel_multi_index((walker[row], members[row, slot], step[row] + 1), shape)
    np.add.at(visits.reshape(-1), cells, np.float32(1 / walks))
    return visits
