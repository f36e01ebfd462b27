"""What a regression may learn, given that it is saved and shared.

However much its weights are shrunk, they give back the sum of the controls' values under each combination of its
columns. So none may rest on one or two of them: a lone site or sex, an odd number of runs, or an age far from the rest.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import null_space, pinv

from bids_brainode.arrays import Floats, Mask
from bids_brainode.normative.covariates import LIKE_SITE

# The most that two controls may hold of a combination's squared weights. In a mean of three, they hold two thirds.
MOST_IN_TWO, FEWEST_IN_SUM = 0.75, 3
# Rows are rounded to this many decimals, so that all that varies in them is above the tolerance.
DECIMALS, TOLERANCE = 8, 1e-10


def safe_part(rows: Floats, terms: Sequence[str]) -> Floats:
    """The (columns, columns) projection on the effects that may be fitted to (people, columns) `rows`.

    Terms are taken in one by one, the weightiest first, and each loses whatever would single people out.
    """
    identity, names = np.eye(len(terms)), np.array(terms)
    if _singling_out(rows) is None:
        return identity
    spread = {name: rows[:, names == name].var(0).sum().round(6) for name in terms[1:]}
    kept = identity[:, :1]
    for name in sorted(spread, key=lambda name: (name not in LIKE_SITE, -spread[name])):
        own = identity[:, names == name]
        while own.size and (found := _singling_out(rows @ np.hstack([kept, own]))) is not None:
            own = own @ null_space(found[None, kept.shape[1] :])
        kept = np.hstack([kept, own])
    return kept @ kept.T


def safe_values(rows: Floats, terms: Sequence[str], values: Floats, seen: Mask) -> Floats:
    """Safe `rows` may still single out those who have an output that others lack. Take that out of its `values`."""
    values, lacking = values.copy(), np.flatnonzero(~seen.all(0) & seen.any(0))
    patterns, which = np.unique(seen[:, lacking].T, axis=0, return_inverse=True)
    for number, people in enumerate(patterns):
        span, cells = _span(rows[people] @ safe_part(rows[people], terms)), np.ix_(people, lacking[which == number])
        values[cells] = span @ (span.T @ values[cells])
    return values


def _span(rows: Floats) -> Floats:
    axes, sizes, _ = np.linalg.svd(rows, full_matrices=False)
    return axes[:, sizes > TOLERANCE]


def _singling_out(rows: Floats) -> Floats | None:
    """The combination of columns that rests most on two people, if that is too much."""
    span = _span(rows)
    leverage = np.square(span).sum(1)
    # A pair's share is the larger eigenvalue of their part of the hat matrix, and so at most their leverages' sum.
    suspects = np.flatnonzero(leverage > MOST_IN_TWO / 2)
    own, shared = leverage[suspects, None], span[suspects] @ span.T
    shares = (own + leverage) / 2 + np.hypot((own - leverage) / 2, shared)
    shares[np.arange(len(suspects)), suspects] = 0
    if shares.max(initial=0) <= MOST_IN_TWO + TOLERANCE:
        return None
    first, second = np.unravel_index(shares.argmax(), shares.shape)
    weights = span @ np.linalg.svd(span[[suspects[first], second]])[2][0]
    combination: Floats = pinv(rows - rows.mean(0), atol=TOLERANCE) @ weights
    return combination
