"""Hiding some of a run's kept volumes, to see how well each method fills this very run."""

import numpy as np

from bids_brainode.arrays import Floats
from bids_brainode.brainode.inference import centre_and_scale, reconstruct
from bids_brainode.brainode.model import BrainODE
from bids_brainode.errors import InputError
from bids_brainode.signal.interpolation import Z_90, Method, interpolate

HIDDEN_SHARE = 0.1
BASELINES: tuple[Method, ...] = ("mean", "linear", "spline")


def self_check(
    signals: Floats, times: Floats, coordinates: Floats | None, *, model: BrainODE | None, seed: int
) -> dict[str, float]:
    """Hide a random tenth of the kept rows of (samples, regions), acquired at `times` (samples,), and fill them.

    Returns the RMSE of `brainode`, `mean`, `linear` and `spline`, in SDs of the remaining samples, and
    `coverage90`, the share of hidden samples inside BrainODE's 90 % interval.
    """
    kept = np.flatnonzero(~np.isnan(signals).all(1))
    if len(kept) < 3:
        raise InputError(f"The self-check needs 3 or more kept volumes, and this run has {len(kept)}.")
    hidden = np.random.default_rng(seed).choice(kept, max(round(HIDDEN_SHARE * len(kept)), 1), replace=False)
    shown = signals.copy()
    shown[hidden] = np.nan
    _, scale = centre_and_scale(shown)
    truth = signals[hidden]
    scored = ~np.isnan(truth) & (scale > 0)
    if not scored.any():
        raise InputError("The self-check found no region that varies over time. Check the atlas and the mask.")
    result = reconstruct(shown, times, times[hidden], coordinates, model=model)
    fills = {"brainode": result.mean} | {name: interpolate(shown, times, times[hidden], name) for name in BASELINES}
    scales = np.broadcast_to(scale, truth.shape)[scored]
    errors = {name: float(np.sqrt(np.mean(((fill - truth)[scored] / scales) ** 2))) for name, fill in fills.items()}
    return errors | {"coverage90": float(np.mean((np.abs(result.mean - truth) <= Z_90 * result.sd)[scored]))}
