"""`reconstruct` gives a run's signals at any times, with their uncertainty. `self_check` measures its error."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike

from bids_brainode.arrays import Floats, Integers
from bids_brainode.brainode.model import BrainODE, load_model
from bids_brainode.brainode.segments import SAME_TIME, nearest, split_run
from bids_brainode.errors import InputError
from bids_brainode.learning.devices import choose_device, full_precision, with_cpu_fallback
from bids_brainode.settings import BUNDLED
from bids_brainode.signal.resampling import Z_90, Method, interpolate
from bids_brainode.timeseries import as_floats

MIN_SAMPLES = 8  # a region with fewer is filled with its mean
CELLS_PER_BATCH = 8192
HIDDEN_SHARE = 0.1  # of the kept volumes, in the self-check
BASELINES: tuple[Method, ...] = ("mean", "linear", "spline")
LONGEST_STEP = 100.0  # seconds; a TR in milliseconds is longer


@dataclass(frozen=True)
class Reconstruction:
    """The expected signal, `mean`, and its standard deviation, `sd`: both (queries, regions), in the input's units."""

    mean: Floats
    sd: Floats


def reconstruct(
    signals: ArrayLike,
    times: ArrayLike,
    query_times: ArrayLike,
    coordinates: ArrayLike | None = None,
    *,
    model: BrainODE | None = None,
) -> Reconstruction:
    """Fill or resample signals with BrainODE. `bids_brainode.reconstruct` describes the arguments.

    A query within a millisecond of a measured sample returns that sample, with an `sd` of 0.
    """
    signals = _check_signals(signals)
    times = _check_times(times, signals)
    query_times = _check_query_times(query_times)
    coordinates = _check_coordinates(coordinates, signals.shape[1])
    signals, times = _share_clock(signals, times)
    measured = _measured_at(signals, times, query_times)
    counts = (~np.isnan(signals)).sum(0)
    centre, scale = centre_and_scale(signals)
    modelled = (counts >= MIN_SAMPLES) & (scale > 0)
    # What is not modelled is filled with its mean, and the SD of so few samples is itself uncertain.
    mean = np.zeros(measured.shape)
    sd = np.tile(np.sqrt(1 + 4 / np.maximum(counts, 1)), (len(measured), 1))
    wanted = np.isnan(measured[:, modelled]).any(1)
    if wanted.any():
        block = np.ix_(wanted, modelled)
        arguments = (
            (signals[:, modelled] - centre[modelled]) / scale[modelled],
            times if times.ndim == 1 else times[:, modelled],
            query_times[wanted],
            coordinates[modelled],
        )
        if model is None:
            predicted, _ = with_cpu_fallback(
                lambda device: _predict(_bundled_model(device), *arguments), choose_device()
            )
        else:
            predicted = _predict(model, *arguments)
        mean[block], sd[block] = predicted
        sd[block] = _widen_scarce(sd[block], counts[modelled])
    # One sample says nothing of a region's SD, so its uncertainty is as large as the sample itself.
    # Samples that are all alike say nothing of it either, and an SD of 0 would pass for a measurement.
    sd_unit = np.where(counts == 1, np.abs(centre), scale)
    sd_unit[sd_unit == 0] = np.nan
    missing = np.isnan(measured)
    return Reconstruction(np.where(missing, centre + scale * mean, measured), np.where(missing, sd_unit * sd, 0))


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
    fills = {"brainode": result.mean}
    for method in BASELINES:
        fills[method] = interpolate(shown, times, times[hidden], method)
    scales = np.broadcast_to(scale, truth.shape)[scored]
    figures = {}
    for name, fill in fills.items():
        errors = (fill - truth)[scored] / scales
        figures[name] = float(np.sqrt(np.mean(errors**2)))
    inside_interval = np.abs(result.mean - truth) <= Z_90 * result.sd
    figures["coverage90"] = float(np.mean(inside_interval[scored]))
    return figures


def centre_and_scale(signals: Floats) -> tuple[Floats, Floats]:
    """Compute each region's mean and SD: NaN where it has no sample, and an SD of 0 where it is constant."""
    centre, scale = np.full((2, signals.shape[1]), np.nan)
    covered = ~np.isnan(signals).all(0)
    lowest = np.nanmin(signals[:, covered], 0)
    above = signals[:, covered] - lowest  # exactly 0 in a constant region, whose plain mean would be rounded
    centre[covered] = lowest + np.nanmean(above, 0)
    scale[covered] = np.nanstd(above, 0)
    return centre, scale


def _widen_scarce(sd: Floats, counts: Integers) -> Floats:
    """Widen the SD of each region that has under half of the others' samples.

    Such a region is fitted mostly to its fills, which understates its error.
    """
    doubt = (2 - 4 * counts / counts.max()).clip(0, 1)
    return np.sqrt(sd**2 + doubt * (1 - sd**2).clip(min=0))


@cache
def _bundled_model(device: torch.device) -> BrainODE:
    return load_model(BUNDLED / "brainode.safetensors", device)


def _share_clock(signals: Floats, times: Floats) -> tuple[Floats, Floats]:
    """Rewrite per-region times as one clock with missing cells, if most regions share most of their times."""
    measured = ~np.isnan(signals)
    if times.ndim == 1 or not measured.any():
        return signals, times
    instants = np.unique(times[measured])
    instants = instants[np.diff(instants, prepend=-np.inf) >= SAME_TIME]
    if len(instants) * measured.any(0).sum() >= 1.9 * measured.sum():
        return signals, times
    rows = np.full((len(instants), signals.shape[1]), np.nan)
    rows[nearest(instants, times[measured]), np.nonzero(measured)[1]] = signals[measured]
    return rows, instants


def _measured_at(signals: Floats, times: Floats, query_times: Floats) -> Floats:
    """Look up the samples that were measured at the query times, and NaN elsewhere: (queries, regions)."""
    if times.ndim == 1:
        closest = nearest(times, query_times)
        return np.where((np.abs(times[closest] - query_times) < SAME_TIME)[:, None], signals[closest], np.nan)
    found = np.full((len(query_times), signals.shape[1]), np.nan)
    for region in np.flatnonzero(~np.isnan(signals).all(0)):
        seen = ~np.isnan(signals[:, region])
        found[:, [region]] = _measured_at(signals[seen, region, None], times[seen, region], query_times)
    return found


@torch.no_grad()
@full_precision()
def _predict(model: BrainODE, signals: Floats, times: Floats, query_times: Floats, coordinates: Floats) -> Floats:
    """Run the model on standardised signals, and stack the mean and the SD: (2, queries, regions)."""
    result = np.empty((2, len(query_times), signals.shape[1]))
    batch = max(CELLS_PER_BATCH // signals.shape[1], 1)
    for segment, queries, indices in split_run(signals, times, query_times, coordinates, model.device):
        features = model.prepare(segment, queries)
        for first in range(0, len(indices), batch):
            part = slice(first, first + batch)
            prediction = model(features.select(part))
            result[:, indices[part]] = torch.stack([prediction.mean, prediction.sd]).cpu().numpy()
    return result


def _check_signals(signals: ArrayLike) -> Floats:
    """Return (samples, regions) as floats."""
    array = as_floats(signals, "signals")
    if array.ndim != 2 or not array.size:
        raise InputError(f"signals has shape {array.shape}. Give (samples, regions), with at least one of each.")
    if np.isinf(array).any():
        sample, region = np.argwhere(np.isinf(array))[0]
        raise InputError(f"signals[{sample}, {region}] is infinite. Mark a missing sample with NaN.")
    return array


def _check_times(times: ArrayLike, signals: Floats) -> Floats:
    """Return (samples,) or (samples, regions) seconds. Per-region times matter only where there is a sample."""
    array = as_floats(times, "times")
    if array.shape not in (signals.shape[:1], signals.shape):
        raise InputError(f"times has shape {array.shape}. Give {signals.shape[:1]} or {signals.shape}, as signals has.")
    if array.ndim == 1:
        _check_clock(array, "times")
        return array
    for region, (clock, values) in enumerate(zip(array.T, signals.T, strict=True)):
        _check_clock(clock[~np.isnan(values)], f"times[:, {region}]")
    return array


def _check_query_times(query_times: ArrayLike) -> Floats:
    """Return (queries,) seconds, in any order."""
    array = as_floats(query_times, "query_times")
    if array.ndim != 1:
        raise InputError(f"query_times has shape {array.shape}. Give one time in seconds per row of the result.")
    _check_finite(array, "query_times")
    return array


def _check_coordinates(coordinates: ArrayLike | None, regions: int) -> Floats:
    """Return (regions, 3) millimetres, wholly NaN for each region whose centre is unknown."""
    if coordinates is None:
        return np.full((regions, 3), np.nan)
    array = as_floats(coordinates, "coordinates")
    if array.shape != (regions, 3):
        raise InputError(f"coordinates has shape {array.shape}. Give ({regions}, 3) in MNI millimetres, or None.")
    return np.where(np.isfinite(array).all(1, keepdims=True), array, np.nan)


def _check_finite(seconds: Floats, name: str) -> None:
    if not np.isfinite(seconds).all():
        raise InputError(f"{name} holds {seconds[~np.isfinite(seconds)][0]}. Give finite times in seconds.")


def _check_clock(seconds: Floats, name: str) -> None:
    """Refuse times that are not finite, do not increase, or look like milliseconds."""
    _check_finite(seconds, name)
    if len(seconds) > 8 and (step := np.diff(seconds).min()) > LONGEST_STEP:
        raise InputError(f"{name} steps by {step:g} or more. Give times in seconds, not milliseconds.")
    stalled = np.flatnonzero(np.diff(seconds) < 5 * SAME_TIME)
    if len(stalled):
        first, second = seconds[stalled[0] : stalled[0] + 2]
        raise InputError(
            f"{name} goes from {first:g} to {second:g}. "
            f"Give increasing times in seconds, at least {5 * SAME_TIME:g} s apart."
        )
