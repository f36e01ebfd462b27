"""Deciding which volumes not to trust, and whether enough of a run is left."""

import numpy as np

from bids_brainode.arrays import Floats, Mask


def exceeds(trace: Floats, threshold: float) -> Mask:
    """Flag the volumes above `threshold`; 0 turns the test off. The first volume has no value, and passes."""
    return (trace > threshold) & (threshold > 0)


def leading(volumes: int, count: int) -> Mask:
    return np.arange(volumes) < count


def exclusion_reason(flagged: Mask, tr: float, *, min_time: float, max_censored: float) -> str | None:
    """Why a run has too little data, or None if it has enough."""
    kept_seconds = round(float((~flagged).sum() * tr), 6)
    if flagged.all():
        return "every volume is flagged"
    if flagged.mean() > max_censored:
        return f"{flagged.mean():.1%} of the volumes are flagged, over --max-censored {max_censored:g}"
    if kept_seconds < min_time:
        return f"{kept_seconds:g} s are kept, under --min-time {min_time:g}"
    return None
