"""The region means before denoising, kept as a small picture so that reports need nothing but the outputs."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from bids_brainode.arrays import Floats, Mask
from bids_brainode.atomic import write_bytes
from bids_brainode.io.files import reading

# A pixel is a region's z-score in one volume. Grey level 128 is 0, and level 0 is n/a.
LEVELS_PER_SD = 32


def write_carpet(path: Path, signals: Floats, kept: Mask) -> None:
    """Store (volumes, regions), scaled by the kept volumes, with a row per region."""
    with np.errstate(all="ignore"):
        scores = (signals - signals[kept].mean(0)) / signals[kept].std(0)
        levels = np.nan_to_num((128 + LEVELS_PER_SD * scores).clip(1, 255).round())
    content = io.BytesIO()
    Image.fromarray(levels.T.astype(np.uint8)).save(content, "PNG")
    write_bytes(path, content.getvalue())


def read_carpet(path: Path) -> Floats:
    """(volumes, regions) z-scores, clipped to within 4."""
    with reading(path), Image.open(path) as picture:
        levels = np.asarray(picture, float).T
    return np.where(levels == 0, np.nan, (levels - 128) / LEVELS_PER_SD)
