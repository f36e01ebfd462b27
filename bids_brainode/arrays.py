"""Short names for types, whose shapes docstrings give; Fisher's z; and the packing of symmetric matrices."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
# A `map` that keeps the order, and may use other processes.
ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
# Keeps Fisher's z finite for identical series.
NEARLY_ONE = 1 - 1e-7


def fisher_z(correlations: Floats, largest: float = NEARLY_ONE) -> Floats:
    """Give Fisher's z, with no correlation taken as further from 0 than `largest`."""
    clipped = correlations.clip(-largest, largest)
    # NumPy's logarithm is vectorised on more processors than its arctanh, and then takes a quarter of the time.
    return np.log((1 + clipped) / (1 - clipped)) / 2


def upper_half(matrix: Floats) -> Floats:
    """List a square matrix's cells on and above the diagonal, row by row."""
    return matrix[_is_upper(len(matrix))]


def from_upper_half(values: Floats) -> Floats:
    """Rebuild a symmetric matrix from its `upper_half`."""
    size = math.isqrt(2 * len(values))
    matrix = np.empty((size, size))
    upper = _is_upper(size)
    matrix[upper] = values
    matrix.T[upper] = values
    return matrix


def _is_upper(size: int) -> Mask:
    return ~np.tri(size, k=-1, dtype=bool)
