"""Reading a finished run back. Scoring, the group level, training and the reports all start here."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.io.files import read_json
from bids_brainode.io.records import Record
from bids_brainode.io.tables import check_rows, read_connectome, read_signals, read_table
from bids_brainode.io.timing import Timing, read_timing
from bids_brainode.signal.connectomes import MeanConnectome
from bids_brainode.signal.grids import measured_share
from bids_brainode.timeseries import TimeSeries, region_table


def read_regions(output: Path, record: Record) -> pd.DataFrame:
    """A row per atlas region: `region`, `coverage`, `covered`, `network`, `x`, `y` and `z`."""
    path = output / record.file("coverage")
    regions = read_table(path)
    check_rows(path, len(regions), record.quality["regions"])
    return regions


def common_regions(output: Path, records: Sequence[Record]) -> pd.DataFrame:
    """The regions of runs that are analysed together, with the share of those runs that cover each."""
    first, covered = read_regions(output, records[0]), 0
    for record in records:
        regions = read_regions(output, record)
        if not regions["region"].equals(first["region"]):
            raise InputError(f"{records[0].name} and {record.name} name different regions, or order them differently.")
        covered += regions["covered"]
    return first.drop(columns="covered").assign(coverage=covered / len(records))


def coordinates_of(regions: pd.DataFrame) -> Floats | None:
    """The (regions, 3) centres, or None unless every covered region has one."""
    centres = regions[["x", "y", "z"]].to_numpy(float)
    return None if np.isnan(centres[regions["covered"] == 1]).any() else np.nan_to_num(centres)


def read_timed(output: Path, record: Record, kind: str) -> tuple[Floats, Timing]:
    """The `denoised`, `reconstructed` or `uncertainty` series with its sample times."""
    path = output / record.file(kind)
    signals, sidecar = read_signals(path), read_json(path.with_suffix(".json"))
    check_rows(path, len(signals), sidecar.get("NumberOfVolumes"))
    return signals, read_timing(sidecar, len(signals), path)


def read_run(output: Path, record: Record, kind: str = "reconstructed") -> TimeSeries:
    """The filled and filtered series, or the `denoised` one."""
    denoised, acquired = read_timed(output, record, "denoised")
    signals, grid = read_timed(output, record, kind)
    measured = measured_share(denoised, acquired.times, acquired.tr, grid.times)
    regions = region_table(read_regions(output, record))
    return TimeSeries(signals, grid.times, grid.tr, regions, measured, f"sub-{record.label}")


def read_runs(output: Path, records: Sequence[Record]) -> list[TimeSeries]:
    return [read_run(output, record) for record in records]


def pooled_connectome(output: Path, records: Sequence[Record], kind: str = "connectome") -> Floats:
    """One person's runs, averaged in Fisher's z and weighted by the time kept."""
    mean = MeanConnectome(records[0].quality["regions"])
    for record in records:
        mean.add(read_connectome(output / record.file(kind)), record.quality["seconds_kept"])
    return mean.result()


def pooled_mean_fd(records: Sequence[Record]) -> float | None:
    """Over all volumes of one person's runs; None unless each run has a motion trace."""
    means = [record.quality["mean_fd"] for record in records]
    if None in means:
        return None
    return float(np.average(means, weights=[record.quality["volumes"] for record in records]))
