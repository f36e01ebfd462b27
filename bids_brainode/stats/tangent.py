"""Connectomes as departures from a sample's mean, in the tangent space at that mean (Varoquaux et al., 2010)."""

from collections.abc import Callable

import numpy as np

from bids_brainode.arrays import Floats, Integers

# Filtered series have far fewer independent samples than regions, so their correlations need much shrinking.
SHRINKAGE = 0.5


def tangent_reference(connectomes: Floats, rows: Integers | None = None, shrinkage: float = SHRINKAGE) -> Floats:
    """The mean of these `rows` of the (people, regions, regions) correlations, shrunk towards the identity."""
    total, count = np.zeros((2, *connectomes.shape[1:]))
    for row in range(len(connectomes)) if rows is None else rows:
        total += np.nan_to_num(connectomes[row])
        count += ~np.isnan(connectomes[row])
    return _shrunk(total / count.clip(1), shrinkage)


def tangent(connectomes: Floats, reference: Floats, shrinkage: float = SHRINKAGE) -> Floats:
    """Each connectome's matrix logarithm after whitening by `reference`. A region that someone lacks stays NaN."""
    result = np.full(connectomes.shape, np.nan, np.float32)
    whole = _matrix_function(reference, lambda values: values**-0.5)
    for own, connectome in zip(result, connectomes, strict=True):
        covered = ~np.isnan(_shrunk(connectome, 0, np.nan)).all(0)
        cells = np.ix_(covered, covered)
        whitening = whole if covered.all() else _matrix_function(reference[cells], lambda values: values**-0.5)
        # Runs that share no region leave an edge between two covered ones unknown.
        shrunk = _shrunk(connectome[cells], shrinkage)
        filled = np.where(np.isnan(shrunk), reference[cells], shrunk)
        own[cells] = _matrix_function((whitening @ filled @ whitening).astype(np.float32), np.log) + 0 * shrunk
    return result


def _shrunk(correlations: Floats, shrinkage: float, diagonal: float = 1) -> Floats:
    shrunk = (1 - shrinkage) * correlations
    np.fill_diagonal(shrunk, diagonal)
    return shrunk


def _matrix_function(matrix: Floats, function: Callable[[Floats], Floats]) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values.clip(1e-6))) @ vectors.T
