"""Streaming a BOLD image into region means, for any number of atlases in one pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy.sparse import csr_array, vstack

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.errors import InputError
from bids_brainode.files import check_limit, reading
from bids_brainode.inputs.atlases.atlas import Atlas
from bids_brainode.inputs.atlases.membership import Membership, on_grayordinates, on_grid
from bids_brainode.inputs.atlases.probseg import unmix
from bids_brainode.inputs.bids.names import entities_of
from bids_brainode.inputs.bids.spaces import choose_image, missing_space, space_note
from bids_brainode.inputs.bids.timing import read_timing
from bids_brainode.inputs.images import open_cifti, open_image, open_volume, scaled, stream_volumes
from bids_brainode.inputs.second_core import read_while_importing
from bids_brainode.timeseries import TimeSeries

SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
GRAYORDINATES_PER_READ = 4096
# Resampling leaves what was never imaged near 0, but not at it. A voxel counts as empty if its root mean square is
# under this share of a bright voxel's value. That holds for demeaned and z-scored images too.
EMPTY_BELOW = 0.005
BRIGHT_PERCENTILE = 98
# Sorting voxels into pieces takes memory for this many regions in every voxel.
DEEPEST_OVERLAP = 32


def pieces(members: csr_array, voxels: Integers) -> tuple[Integers, Integers]:
    """Order `voxels` so that those in just the same regions are neighbours, and say where each such piece starts.

    Summing each piece once makes a further atlas cost little. In weighted maps, and where many spheres
    overlap, each voxel is a piece.
    """
    if (members.data != 1).any():
        return voxels, np.arange(len(voxels))
    columns = members[:, voxels].tocsc()
    counts = np.diff(columns.indptr)
    if counts.max(initial=0) > DEEPEST_OVERLAP:
        return voxels, np.arange(len(voxels))
    regions = np.full((len(voxels), counts.max(initial=1)), -1, np.int32)
    regions[np.arange(regions.shape[1]) < counts[:, None]] = columns.indices
    order = np.lexsort(regions.T)
    return voxels[order], np.flatnonzero(np.diff(regions[order], axis=0, prepend=-2).any(1))


@dataclass(frozen=True)
class RegionMeans:
    """(volumes, regions) means over each region's usable voxels, and the share of its voxels that those are.

    With a lesion mask, `lesioned` is the share of its voxels that lie in the lesion.
    """

    signals: Floats
    coverage: Floats
    lesioned: Floats | None = None


@dataclass(frozen=True)
class _Sums:
    """(volumes, regions) sums, each element's root mean square over the kept volumes, and one such volume."""

    regions: Floats
    levels: Floats
    sample: Floats


def extract(
    path: Path,
    mask: Path | None,
    atlases: Sequence[Atlas],
    metadata: Mapping[str, Any],
    kept: Mask | None = None,
    preload: Sequence[str] = (),
    lesion: Path | None = None,
    stored: Path | None = None,
) -> list[TimeSeries]:
    """Read each atlas's region means, with the timing in `metadata`. The other arguments are `region_means`'s."""
    volumes, header_tr = read_header(path)
    timing = read_timing(metadata, volumes, path, header_tr)
    names_space = "space" in entities_of(path)
    for atlas in atlases:
        if names_space and not choose_image([path], atlas):
            raise InputError(missing_space([path], atlas))
    if kept is None:
        kept = np.ones(volumes, bool)
    extracted = []
    for atlas, means in zip(atlases, region_means(path, mask, atlases, kept, preload, lesion, stored), strict=True):
        notes = []
        if names_space and (note := space_note(path, atlas)):
            notes.append(note)
        notes += atlas.notes
        if not mask and not atlas.is_cifti:
            notes.append("The run has no brain mask, so every voxel with signal counts as brain.")
        regions = atlas.locations(atlas.label, atlas.names).table(atlas.names).assign(coverage=means.coverage)
        if means.lesioned is not None:
            regions["lesioned"] = means.lesioned
            notes.append(
                f"The lesion reaches {np.count_nonzero(means.lesioned)} of the {len(regions)} regions of "
                f"{atlas.label}. Its voxels count in no region's signal or coverage."
            )
        extracted.append(TimeSeries(means.signals, timing.times, timing.tr, regions, np.ones(volumes), notes=(*notes,)))
    return extracted


def read_header(path: Path) -> tuple[int, float | None]:
    """Read the number of volumes, and the TR in seconds if the header states one with its unit."""
    if path.name.endswith(".dtseries.nii"):
        series, _, _ = open_cifti(path)
        if not isinstance(series, nib.cifti2.SeriesAxis):
            raise InputError(f"{path} holds no time series.")
        volumes = series.size
        tr = series.step if series.unit == "SECOND" else None
    else:
        header = open_image(path, "voxels in a BOLD volume").header
        shape = header.get_data_shape()
        unit = header.get_xyzt_units()[1]
        if len(shape) != 4:
            raise InputError(f"{path} has shape {shape}. A BOLD run has 4 dimensions.")
        volumes = shape[3]
        tr = round(float(header.get_zooms()[3]) * SECONDS_PER_UNIT[unit], 6) if unit in SECONDS_PER_UNIT else None
    check_limit("volumes", volumes, path)
    return int(volumes), tr


def region_means(
    path: Path,
    mask: Path | None,
    atlases: Sequence[Atlas],
    kept: Mask,
    preload: Sequence[str] = (),
    lesion: Path | None = None,
    stored: Path | None = None,
) -> list[RegionMeans]:
    """Average each region's voxels that lie in the mask, and are finite and not empty in the `kept` volumes.

    Voxels in the `lesion` mask, which must be on the grid of a NIfTI run, are left out.
    Overlapping maps are instead fitted to those voxels together, by least squares.
    The modules in `preload` are imported meanwhile, on a second core. If `store_voxels` has made the file
    `stored`, that is read in place of the image.
    """
    read: Callable[[], tuple[Floats, Mask]]
    lesioned = None
    if path.name.endswith(".dtseries.nii"):
        if lesion:
            raise InputError(f"The voxels of {lesion.name} cannot be left out of a CIFTI run.")
        _, grayordinates, data = open_cifti(path)
        memberships = [on_grayordinates(atlas, grayordinates) for atlas in atlases]
        members = vstack([membership.members for membership in memberships], format="csr")
        read = partial(_sum_usable, partial(_sum_grayordinates, data, members, kept), members.sum(0) > 0)
    else:
        image = open_image(path, "voxels in a BOLD volume")
        brain, lesioned = read_brain(image, mask, lesion)
        volumes = partial(stream_volumes, path, image.dataobj)
        if stored:
            volumes = partial(_stored_volumes, stored, image.dataobj, brain)
        memberships = [on_grid(atlas, image.shape[:3], image.affine) for atlas in atlases]
        members = vstack([membership.members for membership in memberships], format="csr")
        add_up = partial(_sum_voxels, path, volumes, image.dataobj, members, brain, kept)
        read = partial(_sum_usable, add_up, (abs(members).sum(0) > 0) & brain)
    sums, usable = read_while_importing(path, read, preload)
    cuts = np.cumsum([len(atlas.names) for atlas in atlases])[:-1]
    by_atlas = zip(atlases, memberships, np.split(sums, cuts, axis=1), strict=True)
    return [_means(*parts, usable, lesioned) for parts in by_atlas]


def read_brain(image: Any, mask: Path | None, lesion: Path | None) -> tuple[Mask, Mask | None]:
    """Read which voxels are brain and not lesioned, and which are lesioned, as flat arrays."""
    brain = read_grid_mask(mask, image) if mask else np.ones(np.prod(image.shape[:3]), bool)
    if not lesion:
        return brain, None
    lesioned = read_grid_mask(lesion, image)
    return brain & ~lesioned, lesioned


def _stored_volumes(stored: Path, proxy: Any, brain: Mask) -> Iterator[Any]:
    """Yield what `stream_volumes` would, with 0 outside the `brain`."""
    from bids_brainode.maps.table import VoxelTable

    voxels = np.flatnonzero(brain)
    table = VoxelTable(stored, proxy.shape[3], len(voxels), proxy.dtype)
    volume = np.zeros(len(brain), proxy.dtype)
    for batch in table.batches:
        for values in table.read_volumes(batch):
            volume[voxels] = values
            yield volume


def _means(atlas: Atlas, membership: Membership, sums: Floats, usable: Mask, lesioned: Mask | None) -> RegionMeans:
    if atlas.is_maps:
        signals = unmix(sums, membership.members[:, np.flatnonzero(usable)])
    else:
        counts = membership.members @ usable.astype(float)
        signals = sums / np.where(counts > 0, counts, np.nan)
    lesioned_share = None if lesioned is None else membership.share_in(lesioned)
    return RegionMeans(signals, membership.share_in(usable), lesioned_share)


def read_grid_mask(path: Path, bold: Any) -> Mask:
    """Read a mask that must have the `shape` and `affine` of the BOLD, as a flat array in Fortran order."""
    mask = open_volume(path, "A mask")
    with reading(path):
        if mask.shape[:3] != bold.shape[:3] or not np.allclose(mask.affine, bold.affine, atol=1e-2):
            raise InputError(f"{path} is not on the grid of its BOLD image.")
        return np.asarray(mask.dataobj).ravel("F") > 0


def _sum_usable(add_up: Callable[[Mask], _Sums], wanted: Mask) -> tuple[Floats, Mask]:
    """Return the regions' sums over those `wanted` elements that have signal, and which those are."""
    sums = add_up(wanted)
    usable = wanted & has_signal(sums.levels, sums.sample)
    # Zeros have added nothing. A voxel that comes and goes has put steps into its region, so read again without it.
    if (sums.levels[wanted & ~usable] != 0).any():
        sums = add_up(usable)
    return sums.regions, usable


def has_signal(levels: Floats, sample: Floats) -> Mask:
    """Find the voxels that were imaged, from their root mean squares in the kept volumes.

    `sample` is the whole brain in the `middle_volume`, so that the answer does not depend on the atlases.
    """
    sample = np.abs(sample[np.isfinite(sample) & (sample != 0)])
    floor = EMPTY_BELOW * np.percentile(sample, BRIGHT_PERCENTILE) if len(sample) else 0
    return np.isfinite(levels) & (levels > floor)


def _sum_voxels(
    path: Path,
    volumes: Callable[[], Iterator[Any]],
    proxy: Any,
    members: csr_array,
    brain: Mask,
    kept: Mask,
    wanted: Mask,
) -> _Sums:
    voxels, starts = pieces(members, np.flatnonzero(wanted))
    weights = members[:, voxels[starts]]
    middle = middle_volume(kept)
    sums = np.empty((len(kept), members.shape[0]))
    squares = np.zeros(len(voxels))
    for volume, stored in enumerate(volumes()):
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


def middle_volume(kept: Mask) -> int:
    return int(np.flatnonzero(kept)[kept.sum() // 2])


def _sum_grayordinates(data: Any, members: csr_array, kept: Mask, wanted: Mask) -> _Sums:
    """Sum each region's grayordinates, in blocks of them, since CIFTI stores each one's whole series together."""
    sums = np.zeros((members.shape[0], len(kept)))
    levels = np.zeros(len(wanted))
    sample = np.zeros(len(wanted))
    for start in range(0, data.shape[1], GRAYORDINATES_PER_READ):
        block = slice(start, start + GRAYORDINATES_PER_READ)
        values = np.asarray(data[:, block], float).T
        levels[block] = np.sqrt(np.square(values[:, kept]).mean(1))
        sample[block] = values[:, middle_volume(kept)]
        sums += members[:, block] @ np.where(wanted[block, None], values, 0)
    return _Sums(sums.T, levels, sample)
