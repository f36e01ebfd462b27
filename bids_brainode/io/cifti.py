"""CIFTI files: opening them, and matching their rows by structure and vertex."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainode.arrays import Integers
from bids_brainode.errors import InputError
from bids_brainode.io.files import reading
from bids_brainode.io.images import check_size, read_nifti_header
from bids_brainode.limits import check_limit


def open_cifti(path: Path) -> tuple[Any, Any, Any]:
    """Return the axis of maps or times, the axis of grayordinates, and a lazy array over both."""
    # `nibabel.load` rejects published atlases whose unused pixdim fields are 0.
    with reading(path):
        header = read_nifti_header(path)
        extensions = [item for item in header.extensions if isinstance(item, nib.cifti2.Cifti2Extension)]
        if not extensions:
            raise InputError(f"{path} has no CIFTI-2 header.")
        axes, data = extensions[0].get_content(), nib.arrayproxy.ArrayProxy(path, header)
        check_size(data, path)
        # Building an axis takes memory for as many grayordinates as the XML claims.
        count = sum(model.index_count for model in axes.get_index_map(1).brain_models)
        check_limit("grayordinates", count, path)
        maps = axes.get_axis(0)
        if data.shape != (1, 1, 1, 1, len(maps), count):
            raise InputError(f"{path} has shape {data.shape[4:]}, but describes {len(maps)} by {count} grayordinates.")
        return maps, axes.get_axis(1), data.reshape(data.shape[4:])


def matching_rows(atlas: Any, bold: Any) -> Integers:
    """For each grayordinate of the `atlas` axis, its row in the `bold` axis, or -1."""
    for structure, count in atlas.nvertices.items():
        if bold.nvertices.get(structure, count) != count:
            raise InputError(
                f"The atlas has {count} vertices in {structure}, and the BOLD {bold.nvertices[structure]}. "
                "Give an atlas of the same density."
            )
    if atlas.volume_mask.any() and bold.volume_mask.any() and not np.allclose(atlas.affine, bold.affine, atol=1e-3):
        raise InputError("The atlas's subcortical voxels lie on another grid than the BOLD's. Give a matching atlas.")
    rows = {place: row for row, place in enumerate(_places(bold))}
    return np.array([rows.get(place, -1) for place in _places(atlas)])


def _places(axis: Any) -> list[tuple[object, ...]]:
    elements = zip(axis.name.tolist(), axis.vertex.tolist(), axis.voxel.tolist(), strict=True)
    return [(name, vertex) if vertex >= 0 else tuple(voxel) for name, vertex, voxel in elements]
