"""Streaming a BOLD image into region means, for any number of atlases in one pass."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy.sparse import csr_array, vstack

from bids_brainode.arrays import Floats, Mask
from bids_brainode.errors import InputError
from bids_brainode.io.atlases import Atlas
from bids_brainode.io.cifti import open_cifti
from bids_brainode.io.files import reading
from bids_brainode.io.images import open_image, open_volume, scaled, stream_volumes
from bids_brainode.io.maps import unmix
from bids_brainode.io.membership import Membership, on_grayordinates, on_grid, pieces
from bids_brainode.limits import check_limit

SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
GRAYORDINATES_PER_READ = 4096
# Resampling leaves what was never imaged near 0, but not at it. A voxel counts as empty if its root mean square is
# under this share of a bright voxel's value. That holds for demeaned and z-scored images too.
EMPTY_BELOW = 0.005
BRIGHT_PERCENTILE = 98


@dataclass(frozen=True)
class RegionMeans:
    """(volumes, regions) means over each region's usable voxels, and the share of its voxels that those are."""

    signals: Floats
    coverage: Floats


@dataclass(frozen=True)
class _Sums:
    """(volumes, regions) sums, each element's root mean square over the kept volumes, and one such volume."""

    regions: Floats
    levels: Floats
    sample: Floats


def read_header(path: Path) -> tuple[int, float | None]:
    """The number of volumes, and the TR in seconds if the header states one with its unit."""
    if path.name.endswith(".dtseries.nii"):
        series, _, _ = open_cifti(path)
        if not isinstance(series, nib.cifti2.SeriesAxis):
            raise InputError(f"{path} holds no time series.")
        volumes, tr = series.size, series.step if series.unit == "SECOND" else None
    else:
        header = open_image(path, "voxels in a BOLD volume").header
        shape, unit = header.get_data_shape(), header.get_xyzt_units()[1]
        if len(shape) != 4:
            raise InputError(f"{path} has shape {shape}. A BOLD run has 4 dimensions.")
        volumes = shape[3]
        tr = round(float(header.get_zooms()[3]) * SECONDS_PER_UNIT[unit], 6) if unit in SECONDS_PER_UNIT else None
    check_limit("volumes", volumes, path)
    return int(volumes), tr


def region_means(
    path: Path, mask: Path | None, atlases: Sequence[Atlas], kept: Mask, meanwhile: Callable[[], object] | None = None
) -> list[RegionMeans]:
    """Average each region's voxels that lie in the mask, and are finite and not empty in the `kept` volumes.

    Overlapping maps are instead fitted to those voxels together, by least squares.
    With `meanwhile`, a second thread reads the image while this one calls that.
    """
    read: Callable[[], tuple[Floats, Mask]]
    if path.name.endswith(".dtseries.nii"):
        _, grayordinates, data = open_cifti(path)
        memberships = [on_grayordinates(atlas, grayordinates) for atlas in atlases]
        members = vstack([membership.members for membership in memberships], format="csr")
        read = partial(_sum_usable, partial(_sum_grayordinates, data, members, kept), members.sum(0) > 0)
    else:
        image = open_image(path, "voxels in a BOLD volume")
        brain = _read_mask(mask, image) if mask else np.ones(np.prod(image.shape[:3]), bool)
        memberships = [on_grid(atlas, image.shape[:3], image.affine) for atlas in atlases]
        members = vstack([membership.members for membership in memberships], format="csr")
        add_up = partial(_sum_voxels, path, image.dataobj, members, brain, kept)
        read = partial(_sum_usable, add_up, (abs(members).sum(0) > 0) & brain)
    with ThreadPoolExecutor(1) as reader:
        if meanwhile:
            read = reader.submit(read).result
            meanwhile()
        with reading(path):
            sums, usable = read()
    cuts = np.cumsum([len(atlas.names) for atlas in atlases])[:-1]
    return [_means(*parts, usable) for parts in zip(atlases, memberships, np.split(sums, cuts, axis=1), strict=True)]


def _means(atlas: Atlas, membership: Membership, sums: Floats, usable: Mask) -> RegionMeans:
    weights = abs(membership.members)
    counts = weights @ usable.astype(float)
    coverage = counts / weights.sum(1).clip(1e-30) * membership.in_view
    if atlas.is_maps:
        return RegionMeans(unmix(sums, membership.members[:, np.flatnonzero(usable)]), coverage)
    return RegionMeans(sums / np.where(counts > 0, counts, np.nan), coverage)


def _read_mask(path: Path, bold: Any) -> Mask:
    mask = open_volume(path, "A mask")
    with reading(path):
        if mask.shape[:3] != bold.shape[:3] or not np.allclose(mask.affine, bold.affine, atol=1e-2):
            raise InputError(f"{path} is not on the grid of its BOLD image.")
        return np.asarray(mask.dataobj).ravel("F") > 0


def _sum_usable(add_up: Callable[[Mask], _Sums], wanted: Mask) -> tuple[Floats, Mask]:
    sums = add_up(wanted)
    # From the whole brain, so that it does not depend on the atlases.
    sample = np.abs(sums.sample[np.isfinite(sums.sample) & (sums.sample != 0)])
    floor = EMPTY_BELOW * np.percentile(sample, BRIGHT_PERCENTILE) if len(sample) else 0
    usable = wanted & np.isfinite(sums.levels) & (sums.levels > floor)
    # Zeros have added nothing. A voxel that comes and goes has put steps into its region, so read again without it.
    if (sums.levels[wanted & ~usable] != 0).any():
        sums = add_up(usable)
    return sums.regions, usable


def _sum_voxels(path: Path, proxy: Any, members: csr_array, brain: Mask, kept: Mask, wanted: Mask) -> _Sums:
    voxels, starts = pieces(members, np.flatnonzero(wanted))
    weights, middle = members[:, voxels[starts]], _middle(kept)
    sums, squares = np.empty((len(kept), members.shape[0])), np.zeros(len(voxels))
    for volume, stored in enumerate(stream_volumes(path, proxy)):
        values = scaled(stored.take(voxels), proxy)
        with np.errstate(invalid="ignore", over="ignore"):
            sums[volume] = weights @ np.add.reduceat(values, starts)
            if kept[volume]:
                squares += np.square(values, out=values)
        if volume == middle:
            sample = scaled(stored[brain], proxy)
    if (broken := (~np.isfinite(squares)).sum()) > len(voxels) / 2:
        raise InputError(
            f"{path}: {broken / len(voxels):.0%} of the atlas's voxels are NaN or infinite in kept volumes."
        )
    levels = np.zeros(len(wanted))
    levels[voxels] = np.sqrt(squares / kept.sum())
    return _Sums(sums, levels, sample)


def _middle(kept: Mask) -> int:
    return int(np.flatnonzero(kept)[kept.sum() // 2])


def _sum_grayordinates(data: Any, members: csr_array, kept: Mask, wanted: Mask) -> _Sums:
    """CIFTI stores each grayordinate's whole series together, so it is read in blocks of them."""
    sums, levels, sample = np.zeros((members.shape[0], len(kept))), np.zeros(len(wanted)), np.zeros(len(wanted))
    for start in range(0, data.shape[1], GRAYORDINATES_PER_READ):
        block = slice(start, start + GRAYORDINATES_PER_READ)
        values = np.asarray(data[:, block], float).T
        levels[block], sample[block] = np.sqrt(np.square(values[:, kept]).mean(1)), values[:, _middle(kept)]
        sums += members[:, block] @ np.where(wanted[block, None], values, 0)
    return _Sums(sums.T, levels, sample)
