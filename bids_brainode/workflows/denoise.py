"""The first step of a run: from its image or series to flags, coverage and `desc-denoised`."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, Mask
from bids_brainode.errors import InputError
from bids_brainode.io.carpet import write_carpet
from bids_brainode.io.entities import scan_of
from bids_brainode.io.records import Record, read_records
from bids_brainode.io.sidecars import sidecar
from bids_brainode.io.tables import write_series, write_table
from bids_brainode.settings import Settings
from bids_brainode.signal.flagging import too_censored, too_short
from bids_brainode.signal.regression import nuisance_basis, passband_dof, regress, varying_regions
from bids_brainode.signal.spectrum import is_low_passed
from bids_brainode.workflows.sources import Regions, Volumes, image_regions, image_volumes, series_input
from bids_brainode.workflows.tasks import Draft, RunTask

FEWEST_REGIONS = 4


@dataclass(frozen=True)
class _Verdict:
    reason: str | None
    basis: Floats
    quality: dict[str, Any]


def denoise(draft: Draft) -> Draft:
    task = draft.task
    if task.run.is_series:
        volumes, extracted = series_input(task)
    else:
        volumes = image_volumes(task)
    verdict = _judge(volumes, task.settings)
    _write_volumes(draft.stage, draft.records[0], volumes, task.settings)
    records = [replace(record, quality=verdict.quality) for record in draft.records]
    seconds, min_time = verdict.quality["seconds_kept"], task.settings.min_time
    if seconds < min_time and not verdict.reason:
        seconds += _seconds_in_other_runs(task)
    if reason := verdict.reason or too_short(seconds, min_time):
        # The image is never read: its confounds were enough to tell.
        return replace(draft, records=tuple(_excluded(record, reason) for record in records))
    if not task.run.is_series:
        extracted = image_regions(task, volumes.kept)
    done = (_denoise_atlas(draft, record, volumes, extracted[record.atlas], verdict.basis) for record in records)
    return replace(draft, records=tuple(done))


def _seconds_in_other_runs(task: RunTask) -> float:
    """The time kept in the person's other scans of this task and session, in this job or finished before."""
    visit = [task.run.entities.get(key) for key in ("ses", "task")]
    seconds = {
        scan_of(record.entities): record.quality["seconds_kept"]
        for record in read_records(task.settings.output_dir, task.label, skip_damaged=True)
        if record.status == "usable" and [record.entities.get(key) for key in ("ses", "task")] == visit
    }
    for run in task.visit:
        # A run that cannot be read fails by itself.
        with suppress(InputError):
            other = replace(task, run=run, atlases={})
            verdict = _judge(series_input(other)[0] if run.is_series else image_volumes(other), task.settings)
            seconds[scan_of(run.entities)] = 0 if verdict.reason else verdict.quality["seconds_kept"]
    return sum(kept for scan, kept in seconds.items() if scan != scan_of(task.run.entities))


def _judge(volumes: Volumes, settings: Settings) -> _Verdict:
    kept, tr = volumes.kept, volumes.timing.tr
    basis = nuisance_basis(volumes.regressors.to_numpy(float), kept)
    dof = passband_dof(basis, kept, tr, settings.high_pass, settings.low_pass)
    reason = too_censored(~kept, settings.max_censored)
    if reason is None and (dof < settings.min_dof or dof < 1):
        reason = f"{dof:.1f} degrees of freedom are left in the pass band, under --min-dof {max(settings.min_dof, 1):g}"
    displacement = volumes.motion.get("framewise_displacement", pd.Series(dtype=float)).dropna()
    quality = {
        "volumes": len(kept),
        "tr": tr,
        "volumes_flagged": int((~kept).sum()),
        "seconds_kept": round(float(kept.sum() * tr), 6),
        "mean_fd": round(float(displacement.mean()), 6) if len(displacement) else volumes.stated_mean_fd,
        "regressors": volumes.regressors.shape[1],
        "dof": round(dof, 2),
    }
    return _Verdict(reason, basis, quality)


def _write_volumes(stage: Path, record: Record, volumes: Volumes, settings: Settings) -> None:
    flags = volumes.flags.assign(outlier=~volumes.kept).astype(int)
    thresholds = {"FramewiseDisplacementThreshold": settings.fd_threshold, "DVARSThreshold": settings.dvars_threshold}
    applied = thresholds if record.settings["input"] == "images" else {}
    write_table(stage / record.file("outliers"), flags, sidecar("outliers", volumes.sources, flags, **applied))
    if volumes.motion.shape[1]:
        write_table(stage / record.file("motion"), volumes.motion, sidecar("motion", volumes.sources, volumes.motion))


def _denoise_atlas(draft: Draft, record: Record, volumes: Volumes, regions: Regions, basis: Floats) -> Record:
    stage, settings, from_series = draft.stage, draft.task.settings, draft.task.run.is_series
    denoised = regress(regions.signals, basis, volumes.kept)
    coverage = np.where(varying_regions(denoised, regions.signals), regions.table["coverage"], 0)
    covered: Mask = (coverage > 0) & (coverage >= settings.min_coverage)
    denoised[:, ~covered] = np.nan
    table = regions.table.assign(coverage=coverage)
    table.insert(2, "covered", covered.astype(int))
    described = sidecar("coverage", regions.sources, table, MinimumCoverage=settings.min_coverage)
    write_table(stage / record.file("coverage"), table, described)
    lost = {"regions": len(covered), "regions_lost": int((~covered).sum())}
    record = replace(record, quality=record.quality | lost, notes=regions.notes)
    if covered.sum() < FEWEST_REGIONS:
        return _excluded(record, f"{covered.sum()} of {len(covered)} regions are covered")
    prefiltered = from_series and is_low_passed(denoised, volumes.timing.tr)
    particulars = {
        "Regressors": list(volumes.regressors),
        "DegreesOfFreedom": record.quality["dof"],
        "Notes": regions.notes,
    }
    sources = [*regions.sources, *(source for source in volumes.sources if source not in regions.sources)]
    described = sidecar("denoised", sources, **volumes.timing.as_metadata(), **particulars)
    write_series(stage / record.file("denoised"), denoised, list(table["region"]), described)
    if not from_series:
        write_carpet(stage / record.file("carpet"), np.where(covered, regions.signals, np.nan), volumes.kept)
    return replace(record, quality=record.quality | {"prefiltered": prefiltered})


def _excluded(record: Record, reason: str) -> Record:
    return replace(record, status="excluded", reason=reason)
