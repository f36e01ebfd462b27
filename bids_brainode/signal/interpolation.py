"""The simple fills that BrainODE is compared with, and that `--reconstruction` can select."""

from typing import Literal

import numpy as np
from scipy.interpolate import make_interp_spline

from bids_brainode.arrays import Floats

Method = Literal["mean", "linear", "spline"]
DEGREES = {"linear": 1, "spline": 3}
Z_90 = 1.645  # SDs on either side of a fill that make its 90 % interval


def interpolate(signals: Floats, times: Floats, query_times: Floats, method: Method) -> Floats:
    """Read (samples, regions) with NaN gaps at `query_times`. A region with no data stays NaN.

    Beyond the first and last measured sample, lines and splines hold its value instead of running away.
    """
    filled = np.full((len(query_times), signals.shape[1]), np.nan)
    patterns, pattern_of_region = np.unique(~np.isnan(signals), axis=1, return_inverse=True)
    for number, seen in enumerate(patterns.T):
        if not seen.any():
            continue
        regions = pattern_of_region.ravel() == number
        values, knots = signals[np.ix_(seen, regions)], times[seen]
        if method == "mean" or len(knots) == 1:
            filled[:, regions] = values.mean(0)
        else:
            curve = make_interp_spline(knots, values, min(DEGREES[method], len(knots) - 1))
            filled[:, regions] = curve(query_times.clip(knots[0], knots[-1]))
    return filled
