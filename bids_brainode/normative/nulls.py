"""Read p and z off the held-out controls' scores, which are far from Gaussian."""

import numpy as np
from scipy.special import ndtri, ndtri_exp

from bids_brainode.arrays import Floats

MOST_VALUES = 100_000
# A control who is scored again meets their own value in the null, to within rounding.
TIE = 1e-4


def as_null(values: Floats) -> Floats:
    """Sort the finite `values`, which forgets whose they were. Keep evenly spaced ones if there are very many."""
    ordered = np.sort(values[np.isfinite(values)])
    stride = -(-len(ordered) // MOST_VALUES)
    return np.ascontiguousarray(ordered[(len(ordered) - 1) % stride :: stride])


def rank_in(null: Floats, values: Floats) -> Floats:
    """One more than the number of null values above each value."""
    return np.where(np.isnan(values), np.nan, 1 + len(null) - np.searchsorted(null, values + TIE, "right"))


def p_value(null: Floats, values: Floats) -> Floats:
    """The rank over the size of the null plus one. A value that is in the null is set against the others."""
    rank = rank_in(null, values)
    is_member = rank_in(null, values - 2 * TIE) > rank
    return rank / (len(null) + 1 - is_member)


def z_score(null: Floats, values: Floats) -> Floats:
    """The normal quantile of each value's place in the null, whose upper tail is continued as an exponential."""
    count = len(null)
    z = np.interp(values, null, ndtri(np.arange(1, count + 1) / (count + 1)))
    tail = null[-max(2, round(count**0.5)) :]
    # The scores are standardised, so half a unit counts as one more observed excess.
    decay = ((tail - tail[0]).sum() + 0.5) / len(tail)
    above = -ndtri_exp(-np.log(count + 1) - (values - null[-1]).clip(min=0) / decay)
    # Being more ordinary than every control means little, so there only the order is kept.
    return np.where(values > null[-1], above, z - 0.25 * np.log1p((null[0] - values).clip(min=0)))
