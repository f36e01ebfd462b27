"""Opening images so that what a header claims is checked before any memory is spent on it, and streaming them."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.openers import ImageOpener

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.io.files import reading
from bids_brainode.limits import check_limit

# No data shrink more than this under gzip.
BEST_COMPRESSION = 1032


def open_image(path: Path, limit: str = "voxels in a volume") -> Any:
    """The image, with its data still on disk. `limit` names the one that its volumes must keep to."""
    with reading(path):
        if ".nii" in path.name.casefold():
            read_nifti_header(path)
        image = nib.load(path)
        check_limit(limit, math.prod(map(int, image.shape[:3])), path)
        check_limit("volumes", math.prod(map(int, image.shape[3:])), path)
        check_size(image.dataobj, path)
    return image


def open_volume(path: Path, kind: str) -> Any:
    """An image that must be one 3D volume; `kind` says what it is for."""
    image = open_image(path)
    if len(image.shape) < 3 or math.prod(image.shape[3:]) != 1:
        raise InputError(f"{path} has shape {image.shape}. {kind} is one 3D image.")
    return image


def read_nifti_header(path: Path) -> Any:
    """The header with its extensions, which cannot reach beyond the start of the data."""
    with ImageOpener(path) as stream:
        start = stream.read(nib.Nifti2Header.sizeof_hdr)
        kind = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(start) else nib.Nifti1Header
        offset = kind(start[: kind.sizeof_hdr], check=False).get_data_offset()
        check_limit("bytes before the data (vox_offset)", offset, path)
        return kind.from_fileobj(io.BytesIO(start + stream.read(max(offset - len(start), 0))), check=False)


def check_size(proxy: Any, path: Path) -> None:
    """Refuse a file that is too small for the array that its header describes."""
    if min(proxy.shape, default=0) < 1:
        raise InputError(f"{path} cannot be read: its header gives the shape {proxy.shape}.")
    stored = Path(proxy.file_like)
    claimed = proxy.offset + math.prod(map(int, proxy.shape)) * proxy.dtype.itemsize
    size = stored.stat().st_size
    if claimed > size * (1 if stored.suffix in (".nii", ".img") else BEST_COMPRESSION):
        raise InputError(
            f"{path} cannot be read: its header describes {claimed:,} bytes, which a file of {size:,} cannot hold. "
            "It is truncated or damaged: copy it again."
        )


def stream_volumes(path: Path, proxy: Any) -> Iterator[Any]:
    """Yield the stored values, one volume at a time."""
    size = int(np.prod(proxy.shape[:3])) * proxy.dtype.itemsize
    with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        stream.read(proxy.offset)
        for volume in range(proxy.shape[3]):
            content = stream.read(size)
            if len(content) < size:
                raise InputError(f"{path} is truncated: it ends in volume {volume + 1} of {proxy.shape[3]}.")
            yield np.frombuffer(content, proxy.dtype)
        # gzip verifies its checksum only at the end of the file.
        stream.read(1)


def scaled(stored: Any, proxy: Any) -> Floats:
    values = stored.astype(float)
    return values if (proxy.slope, proxy.inter) == (1, 0) else values * proxy.slope + proxy.inter
