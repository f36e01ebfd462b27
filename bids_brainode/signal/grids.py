"""Regular time grids, and how much of each sample was measured."""

import numpy as np

from bids_brainode.arrays import Floats

# In samples. Absorbs the rounding of times such as 3 * 0.72.
SLACK = 1e-6


def native_grid(acquired: Floats, tr: float) -> Floats:
    """Steps of `tr` from the first volume to the last. For a regular run, these are the volumes' own times."""
    return acquired[0] + tr * np.arange(int((acquired[-1] - acquired[0]) / tr + SLACK) + 1)


def target_grid(times: Floats, target_tr: float) -> Floats:
    """The multiples of `target_tr` within `times`, so that runs with different start times share one clock."""
    return target_tr * np.arange(np.ceil(times[0] / target_tr - SLACK), np.floor(times[-1] / target_tr + SLACK) + 1)


def measured_share(denoised: Floats, acquired: Floats, tr: float, times: Floats) -> Floats:
    """For each sample of a regular grid, the share of its interval that kept volumes cover.

    A volume covers `tr` seconds around its time, or up to halfway to a nearer neighbour.
    """
    present = ~np.isnan(denoised)
    share = present[:, present.any(0)].mean(1)
    halves = np.minimum(np.diff(acquired, prepend=-np.inf, append=np.inf), tr) / 2
    edges = np.column_stack([acquired - halves[:-1], acquired + halves[1:]])
    seconds = share * (halves[:-1] + halves[1:])
    running = np.column_stack([seconds.cumsum() - seconds, seconds.cumsum()])
    step = times[1] - times[0]
    bounds = np.append(times - step / 2, times[-1] + step / 2).clip(edges[0, 0], edges[-1, 1])
    return (np.diff(np.interp(bounds, edges.ravel(), running.ravel())) / np.diff(bounds)).round(6)
