"""What the benchmarks of the normative layer share."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from cohort import Cohort

from bids_brainode import reconstruct
from bids_brainode.arrays import Floats
from bids_brainode.normative.covariates import Person
from bids_brainode.normative.study import StudyResult, analyse_study
from bids_brainode.signal.filtering import band_pass
from bids_brainode.timeseries import TimeSeries

COVARIATES = ["site", "age", "sex", "mean_fd"]


def cohort_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cohort", type=Path)
    return parser


def long_enough(cohort: Cohort, seconds: float, **wanted: str) -> list[str]:
    return [name for name in cohort.names(**wanted) if len(cohort.series[name]) * cohort.people.tr[name] >= seconds]


def as_person(
    cohort: Cohort, name: str, series: Floats | None = None, *, group: str | None = None, already_filtered: bool = False
) -> Person:
    """A member of the cohort, perhaps with other `series` or another `group`. BrainODE fills rows of NaN."""
    row = cohort.people.loc[name]
    series = cohort.series[name] if series is None else series
    times, measured = row.tr * np.arange(len(series)), ~np.isnan(series).all(1)
    filled = series if measured.all() else reconstruct(series, times, times).mean
    signals = filled if already_filtered else band_pass(filled, row.tr)
    scan = replace(TimeSeries.from_array(signals, row.tr), measured=measured.astype(float))
    return Person(name, group or row.group, row.filter(COVARIATES).to_dict(), lambda: [scan])


def analyse(people: Sequence[Person], **options: object) -> StudyResult:
    regions = [str(number) for number in range(people[0].load_runs()[0].values.shape[1])]
    fixed = {"control_label": "control", "preprocessing": {}, "seed": 0, "device": torch.device("cpu")}
    return analyse_study(people, regions=regions, **fixed | options)


def with_interval(values: Sequence[object], statistic: Callable[[Floats], float] = np.mean, digits: int = 3) -> str:
    """A statistic and its 95 % bootstrap interval. `values` has a row per person."""
    rows = np.asarray(values, float)
    draws = np.random.default_rng(0).integers(len(rows), size=(1000, len(rows)))
    low, high = np.quantile([statistic(rows[draw]) for draw in draws], [0.025, 0.975])
    return f"{statistic(rows):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
