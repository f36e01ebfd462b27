"""Deciding which volumes not to trust, and whether enough of a run is left."""

import numpy as np

from bids_brainode.arrays import Floats, Mask


def exceeds(trace: Floats, threshold: float) -> Mask:
    """Censor the volumes above `threshold`; 0 turns the test off. The first volume has no value, and passes."""
    return (trace > threshold) & (threshold > 0)


def leading(volumes: int, count: int) -> Mask:
    return np.arange(volumes) < count


def too_censored(censored: Mask, max_censored: float) -> str | None:
    """Why a run has lost too many volumes, or None if it has not."""
    if censored.all():
        return "every volume is censored"
    if censored.mean() > max_censored:
        return f"{censored.mean():.1%} of the volumes are censored, over --max-censored {max_censored:g}"
    return None


def too_short(seconds_kept: float, min_time: float) -> str | None:
    """Why a person's runs of a task and session are too little, or None if they are enough."""
    kept = round(seconds_kept, 6)
    return f"{kept:g} s are kept in this task and session, under --min-time {min_time:g}" if kept < min_time else None
