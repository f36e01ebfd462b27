"""Short names for types, whose shapes docstrings give; and the packing of symmetric matrices."""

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
