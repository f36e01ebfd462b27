"""Region time series from other tools, with their censored volumes back in place as NaN."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Mask
from bids_brainode.errors import InputError
from bids_brainode.io.companions import find_table, read_metadata
from bids_brainode.io.dataset import Dataset
from bids_brainode.io.files import read_numbers
from bids_brainode.io.runs import Run
from bids_brainode.io.timing import Timing, read_timing
from bids_brainode.limits import check_limit

# giga_connectome counts the rows that it deleted, but does not say which they were.
SCRUBBED = "NumberOfVolumesDiscardedByMotionScrubbing"
NON_STEADY = "NumberOfVolumesDiscardedByNonsteadyStatesDetector"


def read_series(dataset: Dataset, run: Run, path: Path) -> tuple[pd.DataFrame, Timing]:
    table = read_numbers(path)
    check_limit("regions", table.shape[1], path)
    if any(_is_fraction(name) for name in table):
        raise InputError(f"{path} starts with numbers. Its first row must name the regions.")
    steps = np.diff(table.iloc[:, 0])
    if len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.02):
        raise InputError(
            f"The first column of {path}, {table.columns[0]}, is a time or an index. Keep only the regions."
        )
    # Tools write a constant for a region that they lack, and zeros for a volume that they censored.
    table.loc[:, table.max() == table.min()] = np.nan
    table.loc[table.fillna(0).eq(0).all(axis=1)] = np.nan
    metadata = read_metadata(dataset.root, run, path)
    if outliers := find_table(run, "outliers"):
        table = _restore(table, _read_censored(outliers), path, outliers)
    elif metadata.get(SCRUBBED) or dataset.made_by("xcpd"):
        raise InputError(
            f"Censored rows may have been deleted from {path}, and no *_outliers.tsv beside it says which. "
            "Restore that file, make the series again without scrubbing, or give fMRIPrep's output instead."
        )
    timing = read_timing(metadata, len(table), path)
    if not outliers and timing.regular:
        timing = replace(timing, times=timing.times + timing.tr * metadata.get(NON_STEADY, 0))
    return table, timing


def stated_mean_fd(dataset: Dataset, run: Run) -> float | None:
    """giga_connectome keeps no motion trace, but states its mean."""
    stated = read_metadata(dataset.root, run, run.path).get("MeanFramewiseDisplacement")
    return float(stated) if isinstance(stated, int | float) and np.isfinite(stated) else None


def read_motion(run: Run, volumes: int) -> pd.DataFrame:
    """The motion traces stored beside the series; no columns if there are none for these volumes."""
    path = find_table(run, "motion")
    table = read_numbers(path) if path else pd.DataFrame()
    if len(table) != volumes:
        return pd.DataFrame(index=range(volumes))
    return table.filter(["framewise_displacement", "std_dvars"])


def _read_censored(path: Path) -> Mask:
    table = read_numbers(path)
    column = next((name for name in ("outlier", "denoising", "framewise_displacement") if name in table), None)
    if column is None or not table[column].isin([0, 1]).all():
        raise InputError(f"{path} needs a column named outlier or framewise_displacement, of 0 and 1.")
    return table[column].to_numpy() == 1


def _restore(table: pd.DataFrame, censored: Mask, path: Path, outliers: Path) -> pd.DataFrame:
    if len(table) == len(censored):
        # The tool interpolated these rows: they are not measurements.
        table = table[~censored]
    elif len(table) != (~censored).sum():
        raise InputError(
            f"{path} has {len(table)} rows, but {outliers.name} lists {len(censored)} volumes, "
            f"{(~censored).sum()} of them kept. The rows' times cannot be restored."
        )
    return table.set_axis(np.flatnonzero(~censored)).reindex(range(len(censored)))


def _is_fraction(name: str) -> bool:
    """Whole numbers pass, because giga_connectome numbers its columns."""
    try:
        return "." in name and not float(name).is_integer()
    except ValueError:
        return False
