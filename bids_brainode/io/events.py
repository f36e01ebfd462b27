"""A task run's events: finding them in the raw dataset, and the regressors that take their responses out."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.io.names import entities_of, unpadded
from bids_brainode.io.sheets import read_sheet

TaskModel = Literal["none", "hrf", "fir"]
HRF = "spm + derivative + dispersion"
# How long after an event's end the finite impulse response model still follows it.
FIR_SECONDS = 20.0


def find_events(datasets: Sequence[Path], entities: Mapping[str, str]) -> Path | None:
    """The most specific `events.tsv` that applies to a run, by BIDS's inheritance, in the first dataset with one."""
    own = unpadded(entities).items()
    visit = Path(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "func")
    for folder in (dataset / level for dataset in datasets for level in (visit, *visit.parents)):
        tables = [path for path in folder.glob("*_events.tsv") if unpadded(entities_of(path)).items() <= own]
        if tables:
            return max(tables, key=lambda path: (len(entities_of(path)), path))
    return None


def read_events(path: Path) -> dict[str, Floats]:
    """Each `trial_type`'s (events, 2) onsets and durations. An event with no onset never happened."""
    sheet = read_sheet(path, ["onset"])
    if "duration" not in sheet.columns:
        raise InputError(f"{path} has no column named duration.")
    conditions = defaultdict(list)
    for line, row in sheet.rows.items():
        if "onset" not in row:
            continue
        try:
            onset, duration = float(row["onset"]), float(row.get("duration", 0))
        except ValueError:
            onset = duration = math.nan
        if not (math.isfinite(onset + duration) and duration >= 0):
            raise InputError(f"{path}, line {line}: onset and duration must be seconds, with a decimal point.")
        conditions[row.get("trial_type", "event")].append((onset, duration))
    return {name: np.array(events) for name, events in sorted(conditions.items())}


def task_regressors(path: Path, times: Floats, model: TaskModel) -> pd.DataFrame:
    """nilearn's design for the events, read at the volumes' `times`, which include any `StartTime`."""
    from nilearn.glm.first_level import compute_regressor

    conditions = read_events(path)
    late = [onset > times[-1] for events in conditions.values() for onset in events[:, 0]]
    if late and np.mean(late) > 0.75:
        raise InputError(
            f"{path}: {sum(late)} of {len(late)} events start after the run's last volume, at {times[-1]:g} s. "
            "Onsets must be seconds from the first volume."
        )
    delays = list(range(round(FIR_SECONDS / np.diff(times).min()) + 1))
    columns = {}
    for name, events in conditions.items():
        with warnings.catch_warnings():
            # About events that ended long before the scan, and so left no response in it.
            warnings.simplefilter("ignore", UserWarning)
            design, names = compute_regressor(
                (*events.T, np.ones(len(events))), HRF if model == "hrf" else "fir", times, f"task_{name}", 50, delays
            )
        columns |= {name: column for name, column in zip(names, design.T, strict=True) if np.ptp(column) > 1e-9}
    return pd.DataFrame(columns, range(len(times)), dtype=float)
