"""A run's derivatives: writing them, and reading them back."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bids_brainode.arrays import Floats, Mask
from bids_brainode.atomic import write_bytes
from bids_brainode.errors import InputError
from bids_brainode.files import checksum, read_json, reading
from bids_brainode.inputs.bids.names import entities_of, source_stem
from bids_brainode.inputs.bids.timing import Timing, read_timing
from bids_brainode.inputs.series import in_bids_terms, read_lone_series
from bids_brainode.measures.connectomes import ESTIMATORS, connectome
from bids_brainode.measures.summaries import LARGEST_AVERAGED, MeanConnectome
from bids_brainode.outputs.files import FILES
from bids_brainode.outputs.migrations import migrate_reconstructed, migrate_regions
from bids_brainode.outputs.numbers import DIGITS
from bids_brainode.outputs.records import Record
from bids_brainode.outputs.sidecars import sidecar
from bids_brainode.outputs.tables import (
    Sidecar,
    check_rows,
    read_connectome,
    read_names,
    read_signals,
    read_table,
    write_series,
    write_table,
)
from bids_brainode.timeseries import AmplitudeGains, Quality, TimeSeries, region_table, regions_of, share_present

# A pixel is a region's z-score in one volume. Grey level 128 is 0, and level 0 is n/a.
LEVELS_PER_SD = 32


def write_timeseries(path: Path, series: TimeSeries, described: Sidecar, digits: int | None = DIGITS) -> None:
    """Write a series, with a sidecar that has all that `read_timeseries` needs."""
    state: dict[str, Any] = {"Quality": asdict(series.quality), "Notes": series.notes}
    if series.filled is not None:
        state["CensoredSamples"] = np.flatnonzero(series.filled).tolist()
        state["MeasuredShare"] = series.measured.tolist()
    if np.any(series.lost_variance):
        state["LostVariance"] = np.asarray(series.lost_variance).tolist()
    state |= describe_gains(series.amplitude_gains)
    write_series(path, series.values, series.names, {**described, **timing_of(series), **state}, digits)


def describe_gains(gains: AmplitudeGains | None) -> dict[str, Any]:
    return {"AmplitudeGains": gains._asdict()} if gains else {}


def read_gains(described: Sidecar) -> AmplitudeGains | None:
    return AmplitudeGains(**described["AmplitudeGains"]) if "AmplitudeGains" in described else None


def read_timeseries(path: Path | str, regions: Path | str | pd.DataFrame | None = None) -> TimeSeries:
    """Read a series with its sidecar. Without a table of its `regions`, only their names are known."""
    path = Path(path)
    described = read_json(path.with_suffix(".json"))
    # A table that another tool or a person wrote gets the checks of any input.
    given = None
    stated = described.get("NumberOfVolumes")
    if "FormatVersion" not in described:
        described = in_bids_terms(described, path)
        given = read_lone_series(path, described)
    values = read_signals(path) if given is None else given.to_numpy(float)
    # HALFpipe's count may or may not include the dummy scans.
    if len(values) != stated:
        check_rows(path, len(values), described.get("NumberOfVolumes", len(values)))
    if isinstance(regions, pd.DataFrame):
        table = region_table(regions)
    else:
        names = read_names(path) if given is None else list(given)
        source = Path(regions) if regions else None
        table = _regions_named(tuple(names), source, source and checksum(source)).copy()
    timing = read_timing(described, len(values), path)
    subject = entities_of(path).get("sub")
    series = TimeSeries(
        values,
        timing.times,
        timing.tr,
        table,
        np.array(described["MeasuredShare"]) if "MeasuredShare" in described else share_present(values),
        f"sub-{subject}" if subject else "",
        *read_quality(path, described),
        regressors=tuple(described.get("Regressors", ())),
        lost_variance=np.array(described.get("LostVariance", 0.0)),
        amplitude_gains=read_gains(described),
    )
    censored = described.get("CensoredSamples")
    return series if censored is None else replace(series, filled=np.isin(np.arange(len(values)), censored))


@lru_cache(maxsize=2)
def _regions_named(names: tuple[str, ...], source: Path | None, _checksum: str | None) -> pd.DataFrame:
    """Read the regions of a series' columns. Each step of a run asks for the same ones, so they are kept."""
    return region_table(regions_of(names, region_table(read_table(source) if source else names)))


def read_quality(path: Path | str, described: Sidecar | None = None) -> tuple[Quality, tuple[str, ...]]:
    """Read a series' quality figures and notes."""
    described = described or read_json(Path(path).with_suffix(".json"))
    return Quality(**described.get("Quality", {})), tuple(described.get("Notes", ()))


def write_raw(stem: Path, series: TimeSeries, sources: Sequence[object]) -> tuple[str, str]:
    """Write region means and their regions. Means are large beside their signal, so no digit is dropped."""
    path, regions = (Path(f"{stem}_{FILES[kind].ending}") for kind in ("raw", "raw_regions"))
    write_timeseries(path, series, sidecar("raw", sources), digits=None)
    write_regions(regions, series, sources)
    return str(path), str(regions)


def write_regions(path: Path, series: TimeSeries, sources: Sequence[object], **particulars: Any) -> None:
    write_table(path, series.regions, sidecar("coverage", sources, series.regions, **particulars))


def timing_of(series: TimeSeries) -> dict[str, Any]:
    regular = np.allclose(series.times, series.times[0] + series.tr * np.arange(len(series.times)), 0, 1e-9)
    return Timing(series.times, series.tr, regular).as_metadata()


def software_filters(high_pass: float, low_pass: float) -> dict[str, Any] | str:
    applied = {name: edge for name, edge in (("HighPassHz", high_pass), ("LowPassHz", low_pass)) if edge}
    return {"Butterworth": {"Order": 2, "ZeroPhase": True, **applied}} if applied else "n/a"


def read_regions(output: Path, record: Record) -> pd.DataFrame:
    """Read a run's row for each region: its coverage, its location and, if it has a lesion mask, `lesioned`."""
    path = output / record.file("coverage")
    regions = read_table(path)
    check_rows(path, len(regions), record.quality.regions)
    return migrate_regions(regions)


def common_regions(output: Path, records: Sequence[Record]) -> pd.DataFrame:
    """Read the regions of runs that are analysed together, with the share of those runs that cover each."""
    first = read_regions(output, records[0])
    covered = 0
    for record in records:
        regions = read_regions(output, record)
        if not regions["region"].equals(first["region"]):
            raise InputError(f"{records[0].name} and {record.name} name different regions, or order them differently.")
        covered += regions["covered"]
    # One person's lesion says nothing of the others.
    return first.drop(columns=["covered", "lesioned"], errors="ignore").assign(coverage=covered / len(records))


def read_run(output: Path, record: Record, kind: str = "reconstructed") -> TimeSeries:
    """Read the filled and filtered series, or the `denoised` one."""
    series = read_timeseries(output / record.file(kind), read_regions(output, record))
    if kind == "reconstructed":
        series = migrate_reconstructed(series, lambda: read_run(output, record, "denoised"))
    return replace(series, quality=record.quality)


def read_runs(output: Path, records: Sequence[Record]) -> list[TimeSeries]:
    """Read runs for scoring: each reconstructed series, with the denoised one that it was made from."""
    return [replace(read_run(output, run), denoised=read_run(output, run, "denoised")) for run in records]


def with_denoised(series: TimeSeries, path: Path | str) -> TimeSeries:
    """Add to a reconstructed `series`, which was read from `path`, the denoised one if that can still be found."""
    path = Path(path)
    beside = path.with_name(f"{source_stem(path)}_{FILES['denoised'].ending}")
    sources = map(Path, read_json(path.with_suffix(".json")).get("Sources", ()))
    found = next((file for file in (beside, *sources) if file.name == beside.name and file.exists()), None)
    return replace(series, denoised=read_timeseries(found, series.regions)) if found and found != path else series


def connectome_source(record: Record, kind: str) -> Path:
    """Name a run's connectome of this `kind` if it is stored, and else the series that it is computed from."""
    return record.file(kind if record.has(kind) else ESTIMATORS[kind].stage)


def pooled_connectome(output: Path, records: Sequence[Record], kind: str = "pearson") -> Floats:
    """Average one person's connectomes in Fisher's z, weighted by the time kept."""
    if len(records) == 1:
        return _connectome_of(output, records[0], kind).clip(-LARGEST_AVERAGED, LARGEST_AVERAGED)
    size = records[0].quality.regions
    mean = MeanConnectome(size, size)
    for record in records:
        mean.add(_connectome_of(output, record, kind), record.quality.seconds_kept)
    return mean.result()


def _connectome_of(output: Path, record: Record, kind: str) -> Floats:
    if (source := connectome_source(record, kind)) == record.file(kind):
        return read_connectome(output / source)
    return connectome(read_run(output, record, ESTIMATORS[kind].stage), kind).to_numpy()


def pooled_mean_fd(records: Sequence[Record]) -> float | None:
    """Average FD over all volumes of one person's runs. It is None unless each run has a motion trace."""
    means = [record.quality.mean_fd for record in records]
    if None in means:
        return None
    return float(np.average(np.array(means), weights=[record.quality.volumes for record in records]))


def write_hyperedges(
    path: Path,
    table: pd.DataFrame,
    names: Sequence[str],
    sources: Iterable[object],
    kind: str = "hyperedges",
    **particulars: Any,
) -> None:
    """Write hyperedges whose `regions` are tuples of `names`."""
    # Anatomical atlases have commas in their names.
    delimiter = next((mark for mark in ",;|" if not any(mark in name for name in names)), " + ")
    described = sidecar(kind, sources, table, **particulars)
    described["regions"]["Delimiter"] = delimiter
    write_table(path, table.assign(regions=[delimiter.join(members) for members in table["regions"]]), described)


def write_scores(path: Path, kind: str, table: pd.DataFrame, sources: Iterable[object], **particulars: Any) -> None:
    write_table(path, table, sidecar(kind, sources, table, **particulars))


def person_scores(z: float, p: float, extrapolated: bool) -> dict[str, float | None]:
    """Give a whole person's scores, for the sidecar of their region table."""
    scores = {"PersonZ": None if pd.isna(z) else float(z), "PersonP": None if pd.isna(p) else float(p)}
    return scores | {"PersonPExtrapolated": extrapolated}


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
