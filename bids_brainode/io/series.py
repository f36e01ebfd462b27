"""Region time series from other tools, with their censored volumes back in place as NaN."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_brainode.arrays import Mask
from bids_brainode.errors import InputError
from bids_brainode.io.columns import read_columns, volume_numbers
from bids_brainode.io.companions import find_table, read_metadata
from bids_brainode.io.dataset import Dataset
from bids_brainode.io.entities import entities_of
from bids_brainode.io.files import read_numbers
from bids_brainode.io.runs import Run
from bids_brainode.io.timing import Timing, read_timing

# giga_connectome counts the rows that it deleted from version 0.6 on, but does not say which they were.
SCRUBBED = "NumberOfVolumesDiscardedByMotionScrubbing"
NON_STEADY = "NumberOfVolumesDiscardedByNonsteadyStatesDetector"
SAYS_SCRUBBED = re.compile(r"(?<!no)(?<!un)(?<!non)(?<!not)(scrub|censor)", re.I)
# A region whose values stay under this share of a usual region's lay outside the field of view.
EMPTY_BELOW = 0.001


@dataclass(frozen=True)
class Series:
    """A (volumes, regions) table, and what the run's notes should say about its reading."""

    table: pd.DataFrame
    timing: Timing
    notes: list[str]


def read_series(dataset: Dataset, run: Run, path: Path) -> Series:
    columns, metadata = read_columns(path), read_metadata(dataset.root, run, path)
    table, outliers = _without_stand_ins(columns.regions), find_table(run, "outliers")
    notes = [f"These columns are no regions, and were left out: {', '.join(columns.dropped)}."] * bool(columns.dropped)
    numbers = None
    if columns.clocks.shape[1] and "VolumeTiming" not in metadata:
        numbers = volume_numbers(columns.clocks, read_timing(metadata, len(table), path).tr, path)
    if outliers:
        censored = _read_censored(outliers)
        kept = np.flatnonzero(~censored)
        if numbers is not None and not np.array_equal(numbers, kept - kept[:1].sum()):
            raise InputError(f"{outliers.name} and the times in {path} disagree about which volumes were censored.")
        table = _restore(table, censored, path, outliers)
    elif numbers is not None:
        notes.append(
            f"The rows' times show that {numbers[-1] + 1 - len(table)} volumes were deleted. They count as censored."
        )
        table = table.set_axis(numbers).reindex(range(numbers[-1] + 1))
    elif "VolumeTiming" not in metadata:
        notes += _check_adjacent(dataset, run, path, table, metadata)
    timing = read_timing(metadata, len(table), path)
    if not outliers and timing.regular:
        timing = replace(timing, times=timing.times + timing.tr * metadata.get(NON_STEADY, 0))
    return Series(table, timing, notes)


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


def _without_stand_ins(table: pd.DataFrame) -> pd.DataFrame:
    """Tools write a constant or next to 0 for a region that they lack, and zeros for a volume that they censored."""
    peaks = table.abs().max().where(table.max() > table.min())
    table = table.copy()
    table.loc[:, ~(peaks > EMPTY_BELOW * peaks.quantile(0.75))] = np.nan
    table.loc[table.fillna(0).eq(0).all(axis=1)] = np.nan
    return table


def _check_adjacent(dataset: Dataset, run: Run, path: Path, table: pd.DataFrame, metadata: dict[str, Any]) -> list[str]:
    """Refuse rows that may not follow one another, when nothing says where the gaps are. Return notes."""
    motion = find_table(run, "motion")
    volumes = len(read_numbers(motion)) if motion else None
    # Either shows that no row is gone: a row for each volume's motion, or censored volumes that were left in place.
    whole = volumes == len(table) or table.isna().all(axis=1).any()
    if metadata.get(SCRUBBED) and not whole:
        cause = f"its sidecar counts {metadata[SCRUBBED]} scrubbed volumes"
    elif SCRUBBED not in metadata and not whole and SAYS_SCRUBBED.search(entities_of(path).get("desc", "")):
        cause = "its name says that it was scrubbed"
    elif dataset.made_by("xcpd") and volumes != len(table):
        cause = f"it has {len(table)} rows, and its *_motion.tsv {volumes or 'is missing'}"
    elif isinstance(stated := metadata.get("NumberOfVolumes"), int) and stated > len(table):
        cause = f"it has {len(table)} rows, and its sidecar counts {stated} volumes"
    elif dataset.made_by("xcpd"):
        return ["The run has no *_outliers.tsv, as when XCP-D censors nothing, so every row counts as measured."]
    elif volumes and volumes > len(table):
        cause = f"it has {len(table)} rows, and its *_motion.tsv {volumes}"
    else:
        return []
    raise InputError(
        f"Censored rows may have been deleted from {path}: {cause}, and no *_outliers.tsv beside it says which. "
        "Restore that file, make the series again without scrubbing, or give fMRIPrep's output instead."
    )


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
