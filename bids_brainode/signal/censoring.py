"""Deciding which volumes not to trust, and whether enough of a run is left."""

import numpy as np
import scipy

from bids_brainode.arrays import Floats, Mask


def exceeds(trace: Floats, threshold: float) -> Mask:
    """Censor the volumes above `threshold`; 0 turns the test off. The first volume has no value, and passes."""
    return (trace > threshold) & (threshold > 0)


def leading(volumes: int, count: int) -> Mask:
    return np.arange(volumes) < count


def neighbours(jolts: Mask, before: int, after: int) -> Mask:
    """The other volumes up to `before` ahead of a jolt, or `after` behind one."""
    near = np.zeros(len(jolts), bool)
    for volume in np.flatnonzero(jolts):
        near[max(volume - before, 0) : volume + after + 1] = True
    return near & ~jolts


def short_stretches(kept: Mask, tr: float, seconds: float) -> Mask:
    """The kept volumes whose unbroken stretch lasts under `seconds`."""
    stretches, _ = scipy.ndimage.label(kept)
    return kept & ((np.bincount(stretches) * tr).round(6) < seconds)[stretches]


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
