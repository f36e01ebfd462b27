"""Which of an image's voxels or grayordinates belong to each region of an atlas."""

from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from scipy.sparse import csr_array

from bids_brainode.arrays import Floats, Integers
from bids_brainode.io.atlases import Atlas, read_labels
from bids_brainode.io.cifti import matching_rows, open_cifti
from bids_brainode.io.maps import Shape, read_maps


@dataclass(frozen=True)
class Membership:
    """A (regions, elements) matrix of weights, and the share of each region that lies within the image at all.

    Voxels are numbered in the file's own (Fortran) order.
    """

    members: csr_array
    in_view: Floats


def on_grid(atlas: Atlas, shape: Shape, affine: Floats) -> Membership:
    if atlas.path is None or atlas.radii:
        return _spheres(atlas, shape, affine)
    if atlas.is_maps:
        maps = read_maps(atlas.path)
        return Membership(maps.on_grid(shape, affine), maps.share_within(shape, affine))
    labels, own_affine = read_labels(atlas.path)
    voxels = np.argwhere(labels)
    inside = _inside(apply_affine(np.linalg.inv(affine) @ own_affine, voxels).round(), shape)
    in_view = _share(np.searchsorted(atlas.values, labels[labels > 0]), inside, atlas)
    if labels.shape != shape or not np.allclose(affine, own_affine):
        from nilearn.image import resample_img

        labels = np.asarray(resample_img(nib.Nifti1Image(labels, own_affine), affine, shape, "nearest").dataobj)
    flat = labels.ravel("F")
    elements = np.flatnonzero(flat)
    return Membership(_matrix(np.searchsorted(atlas.values, flat[elements]), elements, atlas, flat.size), in_view)


def on_grayordinates(atlas: Atlas, grayordinates: Any) -> Membership:
    _, own, data = open_cifti(atlas.path)  # type: ignore[arg-type]
    labels = np.asarray(data).ravel().round().astype(int)
    rows = matching_rows(own, grayordinates)[labels > 0]
    regions, present = np.searchsorted(atlas.values, labels[labels > 0]), rows >= 0
    return Membership(
        _matrix(regions[present], rows[present], atlas, len(grayordinates)), _share(regions, present, atlas)
    )


def pieces(members: csr_array, voxels: Integers) -> tuple[Integers, Integers]:
    """Order `voxels` so that those in just the same regions are neighbours, and say where each such piece starts.

    Summing each piece once makes a further atlas cost little. In weighted maps, each voxel is a piece.
    """
    if (members.data != 1).any():
        return voxels, np.arange(len(voxels))
    columns = members[:, voxels].tocsc()
    counts = np.diff(columns.indptr)
    regions = np.full((len(voxels), counts.max(initial=1)), -1, np.int32)
    regions[np.arange(regions.shape[1]) < counts[:, None]] = columns.indices
    order = np.lexsort(regions.T)
    return voxels[order], np.flatnonzero(np.diff(regions[order], axis=0, prepend=-2).any(1))


def _spheres(atlas: Atlas, shape: Shape, affine: Floats) -> Membership:
    """A sphere has the voxels whose centres lie in it, and always the one nearest to its own centre."""
    reach = int(np.ceil(max(atlas.radii) / np.linalg.svd(affine[:3, :3])[1].min())) + 1
    steps = np.argwhere(np.ones((2 * reach + 1,) * 3)) - reach
    nearest = apply_affine(np.linalg.inv(affine), atlas.coordinates).round().astype(int)
    candidates = nearest[:, None] + steps
    distances = np.linalg.norm(apply_affine(affine, candidates) - atlas.coordinates[:, None], axis=2)
    regions, chosen = np.nonzero((distances <= np.array(atlas.radii)[:, None]) | ~steps.any(1))
    voxels = candidates[regions, chosen]
    inside = _inside(voxels, shape)
    elements = np.ravel_multi_index(tuple(voxels[inside].T), shape, order="F")
    return Membership(_matrix(regions[inside], elements, atlas, int(np.prod(shape))), _share(regions, inside, atlas))


def _inside(voxels: Any, shape: Shape) -> Any:
    return ((voxels >= 0) & (voxels < shape)).all(1)


def _share(regions: Integers, present: Any, atlas: Atlas) -> Floats:
    count = len(atlas.names)
    return np.bincount(regions, present, count) / np.bincount(regions, minlength=count).clip(1)


def _matrix(regions: Integers, elements: Any, atlas: Atlas, size: int) -> csr_array:
    return csr_array((np.ones(len(regions)), (regions, elements)), shape=(len(atlas.names), size))
