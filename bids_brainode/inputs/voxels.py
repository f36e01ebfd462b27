"""Reading a BOLD image once for its voxel maps, and regressing nuisance out of each voxel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_brainode.arrays import Floats, Integers
from bids_brainode.errors import InputError
from bids_brainode.files import reading
from bids_brainode.inputs.bids.timing import Timing
from bids_brainode.inputs.bold import has_signal, middle_volume, read_brain
from bids_brainode.inputs.images import open_cifti, open_image, scaled, stream_volumes
from bids_brainode.inputs.second_core import read_while_importing
from bids_brainode.maps.cleaning import Residuals
from bids_brainode.maps.table import VOLUMES_PER_BATCH, VoxelTable, in_threads
from bids_brainode.signal.denoising import ROUNDING_ERROR, DenoisingPlan, regress_kept

# The voxels' places in the image, and a function that reads the (volumes, voxels) of a tile of them.
Voxels = tuple[Integers, Callable[[slice], Floats]]


def store_voxels(bold: Path, mask: Path | None, lesion: Path | None, path: Path, preload: Sequence[str] = ()) -> None:
    """Inflate a NIfTI run into the scratch file `path`, which then holds the brain's voxels less the lesion's."""
    image = open_image(bold, "voxels in a BOLD volume")
    voxels = np.flatnonzero(read_brain(image, mask, lesion)[0])
    if not len(voxels):
        raise InputError(f"{bold.name} has no voxel in its brain mask that is not lesioned.")
    table = VoxelTable(path, image.shape[3], len(voxels), image.dataobj.dtype).created()
    waiting = np.empty((VOLUMES_PER_BATCH, len(voxels)), table.dtype)

    def copy() -> None:
        for volume, stored in enumerate(stream_volumes(bold, image.dataobj)):
            row = volume % VOLUMES_PER_BATCH
            waiting[row] = stored.take(voxels)
            if row + 1 == VOLUMES_PER_BATCH or volume + 1 == table.volumes:
                table.write_volumes(slice(volume - row, volume + 1), waiting[: row + 1])

    read_while_importing(bold, copy, preload)


def stored_voxels(bold: Path, mask: Path | None, lesion: Path | None, path: Path) -> Voxels:
    """Open what `store_voxels` wrote with the same arguments."""
    image = open_image(bold)
    voxels = np.flatnonzero(read_brain(image, mask, lesion)[0])
    table = VoxelTable(path, image.shape[3], len(voxels), image.dataobj.dtype)
    return voxels, lambda tile: scaled(table.read_tile(tile), image.dataobj)


def grayordinates_of(bold: Path) -> Voxels:
    """Open a CIFTI run. It needs no scratch file, since it stores each grayordinate's whole series together."""
    _, _, data = open_cifti(bold)

    def read_tile(tile: slice) -> Floats:
        with reading(bold):
            return np.asarray(data[:, tile], float)

    return np.arange(data.shape[1]), read_tile


def regress_voxels(voxels: Voxels, plan: DenoisingPlan, timing: Timing, path: Path, threads: int = 1) -> Residuals:
    """Censor and regress every voxel by the run's `plan`, into the file `path`, and find those that have signal."""
    elements, read_tile = voxels
    if not plan.kept.any():
        raise InputError("Every volume is censored, so the run has no voxel maps.")
    everywhere = np.ones(len(elements), bool)
    run = Residuals(path, elements, everywhere, plan.kept, timing.times, timing.tr, len(plan.regressors))
    table = run.table.created()
    middle = middle_volume(plan.kept)

    def regress_tile(tile: slice) -> Floats:
        volumes = read_tile(tile)
        signals = volumes[plan.kept]
        levels = np.sqrt(np.einsum("tv,tv->v", signals, signals) / len(signals))
        signals[:, ~np.isfinite(levels)] = 0
        residuals = regress_kept(signals, plan.basis).astype(np.float32)
        table.write_tile(tile, residuals)
        return np.array([levels, volumes[middle], np.ptp(residuals, axis=0)])

    levels, sample, ranges = np.hstack(list(in_threads(regress_tile, table.tiles, threads)))
    usable = has_signal(levels, sample) & (ranges > ROUNDING_ERROR * levels)
    if not usable.any():
        raise InputError("No voxel of the run has any signal, so it has no voxel maps.")
    return replace(run, usable=usable)
