"""CIFTI files: opening them, and matching their rows by structure and vertex."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_brainode.arrays import Integers
from bids_brainode.errors import InputError
from bids_brainode.io.files import reading


def open_cifti(path: Path) -> tuple[Any, Any, Any]:
    """Return the axis of maps or times, the axis of grayordinates, and a lazy array over both."""
    # `nibabel.load` rejects published atlases whose unused pixdim fields are 0.
    with reading(path), path.open("rb") as stream:
        header = nib.Nifti2Header.from_fileobj(stream, check=False)
        extensions = [item for item in header.extensions if isinstance(item, nib.cifti2.Cifti2Extension)]
        if not extensions:
            raise InputError(f"{path} has no CIFTI-2 header.")
        axes = extensions[0].get_content()
        data = nib.arrayproxy.ArrayProxy(path, header).reshape(header.get_data_shape()[4:])
        return axes.get_axis(0), axes.get_axis(1), data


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
