"""The edges of many connectomes, read a block at a time so that a test never copies a large study whole."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from bids_brainode.arrays import Floats, Integers, fisher_z
from bids_brainode.errors import InputError
from bids_brainode.stats.hypotheses import Hypothesis
from bids_brainode.stats.tangent import tangent, tangent_reference

BLOCK = 2_048
SAMPLE = 2_000


@dataclass(frozen=True)
class Features:
    """A (rows, features) array, or the upper triangles of a (rows, regions, regions) one, or of some `rows`.

    A `hypothesis` keeps only some of the edges.
    """

    data: Floats
    fisher_z: bool = False
    rows: Integers | slice = field(default_factory=lambda: slice(None))
    hypothesis: Hypothesis | None = None

    def __len__(self) -> int:
        return self.data.shape[1] if self.data.ndim == 2 else len(self.ends[0])

    @cached_property
    def ends(self) -> tuple[Integers, Integers]:
        """The two regions of each edge."""
        first, second = np.triu_indices(self.data.shape[1], 1)
        if self.hypothesis is None:
            return first, second
        kept = self.hypothesis.edges[first, second]
        return first[kept], second[kept]

    def take(self, features: slice | Integers) -> Floats:
        """Read some features as (rows, features) floats, in Fisher's z if that was asked for."""
        if self.data.ndim == 2:
            values = self.data[:, features].astype(float)
        else:
            values = self.data[:, self.ends[0][features], self.ends[1][features]].astype(float, order="C")
        values = values[self.rows]
        if np.isinf(values).any():
            raise InputError("The data hold an infinite value. Use NaN for what is missing.")
        if not self.fisher_z:
            return values
        if (np.abs(values) > 1 + 1e-5).any():
            raise InputError("The connectomes hold values beyond 1, so they are no correlations. Use fisher_z=False.")
        return fisher_z(values)

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each block's slice of the features, and its values."""
        for start in range(0, len(self), BLOCK):
            block = slice(start, min(start + BLOCK, len(self)))
            yield block, self.take(block)

    def whole(self) -> Floats:
        """Read all features, as (rows, features) in single precision."""
        values = np.empty((len(self.take(slice(1))), len(self)), np.float32)
        for block, part in self.blocks():
            values[:, block] = part
        return values

    def sample(self) -> Floats:
        """Read up to `SAMPLE` evenly spaced features."""
        return self.take(np.linspace(0, len(self) - 1, min(len(self), SAMPLE)).astype(int))


def as_features(correlations: Floats, kind: str, reference_rows: Integers | None = None) -> Features:
    """Express edges in Fisher's z, or for the `tangent` kind in the tangent space at the mean of `reference_rows`."""
    if kind == "tangent":
        return Features(tangent(correlations, tangent_reference(correlations, reference_rows)))
    return Features(correlations, fisher_z=True)


class Averages:
    """Each person's mean over sets of edges, gathered a block at a time.

    An edge that a person lacks must not move their mean just because it is a strong one. So their departures from
    each edge's mean are averaged, and the mean of the set is added.
    """

    def __init__(self, members: sparse.csr_array, people: int) -> None:
        self._members = members
        self._departures, self._counts = np.zeros((2, people, members.shape[1]))
        self._means, self._edges = np.zeros((2, members.shape[1]))

    def add(self, block: slice, values: Floats) -> None:
        """Add the (people, edges) `values` of one block of edges."""
        members = self._members[block]
        present = ~np.isnan(values)
        means = np.nansum(values, axis=0) / present.sum(0).clip(1)
        self._departures += np.where(present, values - means, 0) @ members
        self._counts += present.astype(float) @ members
        self._means += means @ members
        self._edges += present.any(0).astype(float) @ members

    def result(self) -> Floats:
        """Give the (people, sets) means, NaN where a person has no edge of a set."""
        with np.errstate(invalid="ignore"):
            return self._departures / self._counts + self._means / self._edges


def membership(sets: Integers, count: int) -> sparse.csr_array:
    """Build (edges, count) indicators from each edge's set. An edge whose set is negative is in none."""
    edges = np.flatnonzero(sets >= 0)
    return sparse.csr_array((np.ones(len(edges)), (edges, sets[edges])), shape=(len(sets), count))
