"""Streaming a BOLD image into region means, for any number of atlases in one pass."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from scipy.sparse import csr_array, vstack

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.errors import InputError
from bids_brainode.io.atlases import Atlas
from bids_brainode.io.cifti import open_cifti
from bids_brainode.io.files import reading
from bids_brainode.io.membership import on_grayordinates, on_grid, pieces
from bids_brainode.limits import check_limit

SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
GRAYORDINATES_PER_READ = 4096


@dataclass(frozen=True)
class RegionMeans:
    """(volumes, regions) means over each region's usable voxels, and the share of its voxels that those are."""

    signals: Floats
    coverage: Floats


def read_header(path: Path) -> tuple[int, float | None]:
    """The number of volumes, and the TR in seconds if the header states one with its unit."""
    if path.name.endswith(".dtseries.nii"):
        series, _, _ = open_cifti(path)
        if not isinstance(series, nib.cifti2.SeriesAxis):
            raise InputError(f"{path} holds no time series.")
        volumes, tr = series.size, series.step if series.unit == "SECOND" else None
    else:
        with reading(path):
            header = nib.load(path).header
        shape, unit = header.get_data_shape(), header.get_xyzt_units()[1]
        if len(shape) != 4:
            raise InputError(f"{path} has shape {shape}. A BOLD run has 4 dimensions.")
        check_limit("voxels in a volume", int(np.prod(shape[:3], dtype=float)), path)
        volumes = shape[3]
        tr = round(float(header.get_zooms()[3]) * SECONDS_PER_UNIT[unit], 6) if unit in SECONDS_PER_UNIT else None
    check_limit("volumes", volumes, path)
    return int(volumes), tr


def region_means(
    path: Path, mask: Path | None, atlases: Sequence[Atlas], kept: Mask, meanwhile: Callable[[], object] | None = None
) -> list[RegionMeans]:
    """Average each region's voxels that lie in the mask, and are finite and not always 0 in the `kept` volumes.

    With `meanwhile`, a second thread reads the image while this one calls that.
    """
    read: Callable[[], tuple[Floats, Mask]]
    if path.name.endswith(".dtseries.nii"):
        _, grayordinates, data = open_cifti(path)
        memberships = [on_grayordinates(atlas, grayordinates) for atlas in atlases]
        members = vstack([membership.members for membership in memberships], format="csr")
        read = partial(_sum_grayordinates, data, members, kept)
    else:
        with reading(path):
            image = nib.load(path)
        memberships = [on_grid(atlas, image.shape[:3], image.affine) for atlas in atlases]
        members = vstack([membership.members for membership in memberships], format="csr")
        wanted = (members.sum(0) > 0) & (_read_mask(mask, image) if mask else True)
        read = partial(_sum_voxels, path, image.dataobj, members, wanted, kept)
    with ThreadPoolExecutor(1) as reader:
        if meanwhile:
            read = reader.submit(read).result
            meanwhile()
        with reading(path):
            sums, usable = read()
    counts = members @ usable.astype(float)
    means = sums / np.where(counts > 0, counts, np.nan)
    coverage = counts / members.sum(1).clip(1) * np.concatenate([membership.in_view for membership in memberships])
    cuts = np.cumsum([len(atlas.names) for atlas in atlases])[:-1]
    return [RegionMeans(*parts) for parts in zip(np.split(means, cuts, axis=1), np.split(coverage, cuts), strict=True)]


def _read_mask(path: Path, bold: Any) -> Mask:
    with reading(path):
        mask = nib.load(path)
        if mask.shape[:3] != bold.shape[:3] or not np.allclose(mask.affine, bold.affine, atol=1e-2):
            raise InputError(f"{path} is not on the grid of its BOLD image.")
        return np.asarray(mask.dataobj).ravel("F") > 0


def _sum_voxels(path: Path, proxy: Any, members: csr_array, wanted: Mask, kept: Mask) -> tuple[Floats, Mask]:
    voxels, starts = pieces(members, np.flatnonzero(wanted))
    weights = members[:, voxels[starts]]
    sums = np.empty((len(kept), members.shape[0]))
    alive, finite = np.zeros(len(voxels), bool), np.ones(len(voxels), bool)
    for volume, values in enumerate(_stream(path, proxy, voxels)):
        with np.errstate(invalid="ignore"):
            sums[volume] = weights @ np.add.reduceat(values, starts)
        if kept[volume]:
            alive |= values != 0
            if not np.isfinite(sums[volume]).all():
                finite &= np.isfinite(values)
    usable = np.zeros_like(wanted)
    usable[voxels] = alive & finite
    if finite.all():
        return sums, usable
    if finite.mean() < 0.5:
        raise InputError(f"{path}: {1 - finite.mean():.0%} of the atlas's voxels are NaN or infinite in kept volumes.")
    # A voxel that comes and goes would put steps into its region's mean, so read again without it.
    return _sum_voxels(path, proxy, members, usable, kept)


def _stream(path: Path, proxy: Any, voxels: Integers) -> Iterator[Floats]:
    """Yield the scaled values of `voxels`, one volume at a time."""
    size = int(np.prod(proxy.shape[:3])) * proxy.dtype.itemsize
    with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        stream.read(proxy.offset)
        for volume in range(proxy.shape[3]):
            content = stream.read(size)
            if len(content) < size:
                raise InputError(f"{path} is truncated: it ends in volume {volume + 1} of {proxy.shape[3]}.")
            values = np.frombuffer(content, proxy.dtype).take(voxels).astype(float)
            yield values if (proxy.slope, proxy.inter) == (1, 0) else values * proxy.slope + proxy.inter
        # gzip verifies its checksum only at the end of the file.
        stream.read(1)


def _sum_grayordinates(data: Any, members: csr_array, kept: Mask) -> tuple[Floats, Mask]:
    """CIFTI stores each grayordinate's whole series together, so it is read in blocks of them."""
    sums, usable = np.zeros((members.shape[0], len(kept))), np.zeros(data.shape[1], bool)
    for start in range(0, data.shape[1], GRAYORDINATES_PER_READ):
        block = slice(start, start + GRAYORDINATES_PER_READ)
        values = np.asarray(data[:, block], float).T
        usable[block] = np.isfinite(values[:, kept]).all(1) & values[:, kept].any(1)
        sums += members[:, block] @ np.where(usable[block, None], values, 0)
    return sums.T, usable
