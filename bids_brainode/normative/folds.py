"""Assign people to folds by their name alone.

A saved reference therefore needs no list of its controls to score one of them with a model that never saw them.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

FOLDS = 5
SALTS_TRIED = 200


def fold_of(name: str, salt: int, folds: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{salt}/{name}".encode()).digest()[:8]) % folds


def choose_salt(controls: Sequence[str], folds: int, rng: np.random.Generator) -> int:
    """Find a salt that spreads the controls evenly."""

    def unevenness(salt: int) -> float:
        return float(np.bincount([fold_of(name, salt, folds) for name in controls], minlength=folds).var())

    return min(rng.integers(2**31, size=SALTS_TRIED).tolist(), key=unevenness)
