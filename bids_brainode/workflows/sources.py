"""Images and other tools' series, brought into one shape for denoising."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, Mask
from bids_brainode.errors import InputError
from bids_brainode.io.atlases import Atlas
from bids_brainode.io.bold import read_header, region_means
from bids_brainode.io.companions import choice_notes, find_mask, find_table, read_metadata, require_confounds
from bids_brainode.io.confounds import read_confounds
from bids_brainode.io.places import Places, series_places
from bids_brainode.io.series import read_motion, read_series, stated_mean_fd
from bids_brainode.io.spaces import space_note
from bids_brainode.io.timing import Timing, read_timing
from bids_brainode.signal.flagging import exceeds, leading
from bids_brainode.workflows.tasks import RunTask

FLAGS = ["framewise_displacement", "dvars", "non_steady_state", "missing"]


@dataclass(frozen=True)
class Volumes:
    """A run's volumes: each table has a row for each. `flags` has the columns `FLAGS`."""

    timing: Timing
    flags: pd.DataFrame
    motion: pd.DataFrame
    regressors: pd.DataFrame
    sources: list[str]
    stated_mean_fd: float | None = None

    @property
    def kept(self) -> Mask:
        return ~self.flags.any(axis=1).to_numpy()


@dataclass(frozen=True)
class Regions:
    """One atlas's (volumes, regions) signals, and a table with a row for each region."""

    signals: Floats
    table: pd.DataFrame
    sources: list[str]
    notes: list[str]


def image_volumes(task: RunTask) -> Volumes:
    run, settings = task.run, task.settings
    count, header_tr = read_header(run.path)
    timing = read_timing(read_metadata(task.context.dataset.root, run, run.path), count, run.path, header_tr)
    confounds = read_confounds(require_confounds(run), count)
    flags = pd.DataFrame(False, range(count), FLAGS)
    if settings.fd_threshold:
        flags["framewise_displacement"] = exceeds(confounds.trace("framewise_displacement"), settings.fd_threshold)
    if settings.dvars_threshold:
        flags["dvars"] = exceeds(confounds.trace("std_dvars"), settings.dvars_threshold)
    dummies = settings.dummy_scans
    flags["non_steady_state"] = confounds.non_steady_state() if dummies is None else leading(count, dummies)
    kept = ~flags.any(axis=1).to_numpy()
    regressors = confounds.regressors(settings.denoise_strategy, settings.confound_columns, kept)
    motion = confounds.table.filter(["framewise_displacement", "std_dvars"])
    return Volumes(timing, flags, motion, regressors, _uris(task, confounds.path))


def image_regions(task: RunTask, kept: Mask) -> dict[str, Regions]:
    image, mask = task.run.path, find_mask(task.run)
    extracted = {}
    atlases = list(task.atlases.values())
    spare_core = task.settings.nprocs >= 2 * task.context.workers
    read = region_means(image, mask, atlases, kept, _import_models if spare_core else None)
    for atlas, means in zip(atlases, read, strict=True):
        notes = [*filter(None, [space_note(image, atlas)]), *atlas.notes, *choice_notes(task.run)]
        if mask is None and not atlas.is_cifti:
            notes.append("The run has no brain mask, so every voxel with signal counts as brain.")
        table = _region_table(list(atlas.names), means.coverage, _places_in(atlas, atlas.label, list(atlas.names)))
        extracted[atlas.label] = Regions(means.signals, table, _uris(task, image, mask), notes)
    return extracted


def series_input(task: RunTask) -> tuple[Volumes, dict[str, Regions]]:
    """A volume counts as missing if any of the run's atlases has nothing in it."""
    run = task.run
    read = {label: read_series(task.context.dataset, run, path) for label, path in run.data.items()}
    timing = next(iter(read.values())).timing
    if any(not np.array_equal(timing.times, other.timing.times) for other in read.values()):
        raise InputError(f"The series of {run.name} differ between atlases in their number of rows or their timing.")
    count = len(timing.times)
    flags = pd.DataFrame(False, range(count), FLAGS)
    flags["missing"] = np.any([series.table.isna().all(axis=1) for series in read.values()], axis=0)
    flags["non_steady_state"] = leading(count, task.settings.dummy_scans or 0)
    sources = _uris(task, *run.data.values(), find_table(run, "outliers"), find_table(run, "motion"))
    volumes = Volumes(
        timing,
        flags,
        read_motion(run, count),
        pd.DataFrame(index=range(count)),
        sources,
        stated_mean_fd(task.context.dataset, run),
    )
    extracted = {}
    for label, series in read.items():
        names, atlas, described = list(series.table), task.atlases.get(label), run.region_tables.get(label)
        places = _places_in(atlas, label, names) if atlas else series_places(names, described)
        table = _region_table(names, series.table[volumes.kept].notna().mean().to_numpy(), places)
        notes = [*series.notes, *places.notes, *choice_notes(run)]
        extracted[label] = Regions(series.table.to_numpy(float), table, _uris(task, run.data[label], described), notes)
    return volumes, extracted


def _import_models() -> None:
    """This takes about as long as reading a run. It stays in the main thread, because imports in two can deadlock."""
    import_module("bids_brainode.workflows.fill")


def _places_in(atlas: Atlas, label: str, names: list[str]) -> Places:
    positions = atlas.positions_of(label, names)
    if positions is None:
        raise InputError(f"The columns of this run's {label} series are not the regions of the atlas {atlas.label}.")
    networks, sides = (tuple(known[place] for place in positions) for known in (atlas.networks, atlas.hemispheres))
    return Places(networks, sides, atlas.coordinates[positions], atlas.notes)


def _region_table(names: list[str], coverage: Floats, places: Places) -> pd.DataFrame:
    known = {"network": places.networks, "hemisphere": places.hemispheres}
    centres = dict(zip("xyz", places.coordinates.round(2).T, strict=True))
    return pd.DataFrame({"region": names, "coverage": coverage, **known, **centres})


def _uris(task: RunTask, *paths: Path | None) -> list[str]:
    return [task.context.uri(path) for path in paths if path]
