"""Which columns of a table of series are regions, and what its other columns say about the rows' times."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, Integers
from bids_brainode.errors import InputError
from bids_brainode.io.files import read_numbers
from bids_brainode.io.labels import BACKGROUND
from bids_brainode.io.sheets import column_name
from bids_brainode.limits import check_limit

NUISANCE = re.compile(
    r"((trans|rot)_?[xyz]|global(_?signal)?|gs|csf(_wm)?|wm|white_?matter|(mean_)?fd|framewise_?displacement|rmsd"
    r"|(std_?)?dvars|[atcwe]_?comp_?cor_?\d*|cosine_?\d+|(motion|non_steady_state)_outlier_?\d*|aroma_motion_?\d+"
    r"|intercept|constant|(linear_)?trend|drift_?\d*)(_derivative1)?(_power2)?"
)
TIME = re.compile(r"(times?(tamp)?|onset|seconds?|secs?)([\W_].*)?")
BOOKKEEPING = re.compile(
    r"index|unnamed:?_?\d*|(volume|frame|scan|sample|timepoint|row|run|session|subject|participant)(_(id|index|number))?"
    r"|tr|censor(ed)?|outliers?|scrub(bed)?|(sample_|t)mask"
)
# In fewer rows, a region's signal can look like a count by chance.
FEWEST_ROWS = 12
FEW_LEVELS = 5


@dataclass(frozen=True)
class Columns:
    """`clocks` hold each row's time or number. `dropped` names every column that is no region."""

    regions: pd.DataFrame
    clocks: pd.DataFrame
    dropped: list[str]


def read_columns(path: Path) -> Columns:
    table = read_numbers(path, row_names=True)
    if any(_is_fraction(name) for name in table):
        raise InputError(f"{path} starts with numbers. Its first row must name the regions.")
    # In a censored row, even the time can be 0.
    filled = table[table.fillna(0).ne(0).any(axis=1)]
    clocks, dropped = [], []
    for name, values in zip(table, filled.to_numpy().T, strict=True):
        plain, values = column_name(name), values[~np.isnan(values)]
        if NUISANCE.fullmatch(plain) or BACKGROUND.fullmatch(name):
            dropped.append(name)
            continue
        steps, named = np.diff(values), bool(TIME.fullmatch(plain) or BOOKKEEPING.fullmatch(plain))
        if not steps.any():
            dropped += [name] * named
        elif (steps > 0).all() and (named or len(values) >= FEWEST_ROWS):
            clocks.append(name)
            dropped.append(name)
        elif named or (len(values) >= FEWEST_ROWS and _is_artificial(values, steps)):
            raise InputError(
                f"The column {name} of {path} is no region's signal, and no time that rises from row to row. Keep only "
                "the regions, with one run to a file and its rows in order, and write censored volumes as n/a."
            )
    check_limit("regions", table.shape[1] - len(dropped), path)
    if len(dropped) == table.shape[1]:
        raise InputError(f"{path} has no column with a region's signal.")
    return Columns(table.drop(columns=dropped), filled[clocks].reindex(table.index), dropped)


def volume_numbers(clocks: pd.DataFrame, tr: float, path: Path) -> Integers | None:
    """Each row's volume, counted from the first row's; None unless the `clocks` show that rows were deleted."""
    counted = [_count(str(name), clock.to_numpy(), tr, path) for name, clock in clocks.items()]
    gapped = [numbers for numbers in counted if numbers[-1] >= len(numbers)]
    if any(not np.array_equal(numbers, gapped[0]) for numbers in gapped):
        raise InputError(f"The columns {', '.join(clocks)} of {path} disagree about the rows' times. Keep one of them.")
    return gapped[0] if gapped else None


def _count(name: str, clock: Floats, tr: float, path: Path) -> Integers:
    rows = np.flatnonzero(~np.isnan(clock))
    # Seconds, milliseconds, minutes, or volumes for a column that is not called a time.
    for unit in (tr, 1000 * tr, tr / 60, *([] if TIME.fullmatch(column_name(name)) else [1])):
        elapsed = (clock[rows] - clock[rows[0]]) / unit
        skipped = np.diff(elapsed.round()) - np.diff(rows)
        if (np.abs(elapsed - elapsed.round()) < 0.2).all() and skipped.min() == 0:
            check_limit("volumes", int(elapsed[-1]), f"By its column {name}, {path}")
            return np.arange(len(clock)) + np.bincount(rows[1:], skipped, len(clock)).cumsum().astype(int)
    raise InputError(
        f"The column {name} of {path} is a time or an index, but does not advance by whole volumes of {tr:g} s. "
        "Correct it or the TR in the sidecar; or remove it, and write each missing volume as a row of n/a."
    )


def _is_artificial(values: Floats, steps: Floats) -> bool:
    """A count that runs down, stalls or starts again; or a flag or a code."""
    usual = np.median(steps)
    counts = (steps >= 0).all() or (steps <= 0).all() or (usual and np.isclose(steps, usual, rtol=0.02).mean() > 0.8)
    return bool(counts or ((values == values.round()).all() and len(np.unique(values)) <= FEW_LEVELS))


def _is_fraction(name: str) -> bool:
    """Whole numbers pass, because giga_connectome numbers its columns."""
    try:
        return "." in name and not float(name).is_integer()
    except ValueError:
        return False
