"""The second step of a run: from `desc-denoised` to the filled, filtered series and both connectomes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.signal import unit_impulse

from bids_brainode.arrays import Floats
from bids_brainode.brainode.inference import reconstruct, self_check
from bids_brainode.errors import InputError
from bids_brainode.io.names import own_uri
from bids_brainode.io.records import Record
from bids_brainode.io.sidecars import sidecar
from bids_brainode.io.stored import coordinates_of, read_regions, read_timed
from bids_brainode.io.tables import write_connectome, write_series
from bids_brainode.io.timing import Timing
from bids_brainode.settings import Settings
from bids_brainode.signal.connectomes import lacking_variance, pearson
from bids_brainode.signal.filtering import anti_alias, band_pass, resample
from bids_brainode.signal.grids import measured_share, native_grid, target_grid
from bids_brainode.signal.interpolation import interpolate
from bids_brainode.workflows.models import with_model
from bids_brainode.workflows.tasks import Draft

PREFILTERED = (
    "These series were already low-passed, so they were not filtered again. A filter spreads each sample over "
    "its neighbours, so the self-check flatters every method, and motion may have leaked into the kept volumes."
)
FEWEST_SAMPLES = 4


def fill(draft: Draft, record: Record) -> Record:
    stage, context, settings = draft.stage, draft.task.context, draft.task.settings
    # From the stored file, so that this app's own outputs give the same results when they are its input.
    denoised, acquired = read_timed(stage, record, "denoised")
    regions = read_regions(stage, record)
    names, coordinates = list(regions["region"]), coordinates_of(regions)
    native = Timing(native_grid(acquired.times, acquired.tr), acquired.tr)
    target = Timing(target_grid(native.times, settings.target_tr), settings.target_tr) if settings.target_tr else native
    if len(target.times) < FEWEST_SAMPLES:
        raise InputError(f"At a TR of {target.tr:g} s, {record.name} has under {FEWEST_SAMPLES} samples.")

    def with_brainode(model: Any) -> tuple[Floats, Floats, Floats, dict[str, float]]:
        check = self_check(denoised, acquired.times, coordinates, model=model, seed=settings.random_seed)
        return *_fill(denoised, acquired.times, native.times, target.times, coordinates, settings, model), check

    (filled, native_sd, sd, check), device = with_model("brainode", context, with_brainode)
    prefiltered = record.quality["prefiltered"]
    band = (0.0, 0.0) if prefiltered else (settings.high_pass, settings.low_pass)
    filtered = band_pass(filled, native.tr, *band)
    signals = filtered if target is native else resample(filtered, native.times, target.times)
    response = band_pass(unit_impulse(len(filled), "mid"), native.tr, *band)
    whole_volumes = np.where(np.isnan(denoised).all(1, keepdims=True), np.nan, 0.0)
    kept = measured_share(whole_volumes, acquired.times, acquired.tr, native.times) >= 0.5

    cells = np.isnan(denoised[~np.isnan(denoised).all(1)][:, regions["covered"] == 1]).mean()
    notes = [*record.notes, *[PREFILTERED] * prefiltered]
    if cells > 0.01 and settings.reconstruction == "brainode":
        notes.append(
            f"{cells:.0%} of the kept volumes' cells were filled from other regions. That raises the correlations of "
            "the filled series. The connectomes allow for it where the volumes lie on a regular grid."
        )
    errors = {name: None if np.isnan(value) else round(float(value), 4) for name, value in check.items()}
    made = {"Reconstruction": settings.reconstruction, "Notes": notes, **target.as_metadata()}
    source, series = own_uri(record.file("denoised")), own_uri(record.file("reconstructed"))
    described = sidecar("reconstructed", [source], SoftwareFilters=_filters(*band, native.tr), SelfCheck=errors, **made)
    write_series(stage / record.file("reconstructed"), signals, names, described)
    write_series(stage / record.file("uncertainty"), sd, names, sidecar("uncertainty", [source], **made))
    for kind, samples, lacking, others in (
        ("connectome", signals, lacking_variance(native_sd, anti_alias(response, native.tr, target.tr)), []),
        ("scrubbed", filtered[kept], lacking_variance(native_sd[kept], response), [source]),
    ):
        described = sidecar(kind, [series, *others], NumberOfVolumes=len(samples), Notes=notes)
        write_connectome(stage / record.file(kind), pearson(samples, lacking), names, described)
    share = 1 - measured_share(denoised, acquired.times, acquired.tr, native.times).mean()
    quality = {"share_reconstructed": round(float(share), 6)} | {f"selfcheck_{name}": errors[name] for name in errors}
    return replace(record, quality=record.quality | quality, notes=notes, device=device)


def _fill(
    denoised: Floats,
    acquired: Floats,
    native: Floats,
    target: Floats,
    coordinates: Floats | None,
    settings: Settings,
    model: Any,
) -> tuple[Floats, Floats, Floats]:
    """The series and its uncertainty at the `native` times, and its uncertainty at the `target` times."""
    # Rounded, so that a grid point counts as measured although 3 * 0.72 is not exactly 2.16.
    acquired = acquired.round(6)
    wanted, places = np.unique(np.concatenate([native, target]).round(6), return_inverse=True)
    if settings.reconstruction == "brainode":
        result = reconstruct(denoised, acquired, wanted, coordinates, model=model)
        mean, sd = result.mean, result.sd
    else:
        mean = interpolate(denoised, acquired, wanted, settings.reconstruction)
        # Lines and splines have no estimate of their error.
        sd = np.full(mean.shape, np.nan)
        sd[np.isin(wanted, acquired)] = 0 * np.abs(denoised[np.isin(acquired, wanted)])
    at_native, at_target = np.split(places, [len(native)])
    return mean[at_native], sd[at_native], sd[at_target]


def _filters(high_pass: float, low_pass: float, tr: float) -> dict[str, Any] | str:
    edges = {"HighPassHz": high_pass, "LowPassHz": low_pass if low_pass < 0.5 / tr else 0}
    applied = {name: edge for name, edge in edges.items() if edge}
    return {"Butterworth": {"Order": 2, "ZeroPhase": True, **applied}} if applied else "n/a"
