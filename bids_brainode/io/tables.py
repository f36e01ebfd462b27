"""Writing TSV files with their JSON sidecars, and reading them back."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.atomic import write_text
from bids_brainode.io.files import reading

FORMAT_VERSION = 1
DIGITS = "%.8g"
# Labels such as 001 or NA must come back as they were written.
TEXT_COLUMNS = ("participant_id", "group", "site", "sex", "region", "regions", "network", "run", "session", "Node")

Sidecar = Mapping[str, Any]


def write_json(path: Path, content: Sidecar) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_table(path: Path, table: pd.DataFrame, sidecar: Sidecar) -> None:
    cells = table.replace(r"[\t\r\n]+", " ", regex=True)
    _write(path, cells.to_csv(None, sep="\t", index=False, na_rep="n/a", float_format=DIGITS, **_UNQUOTED), sidecar)


def write_series(path: Path, signals: Floats, regions: Sequence[str], sidecar: Sidecar) -> None:
    _write(path, _lines(regions, _rows(signals)), sidecar)


def write_connectome(path: Path, connectome: Floats, regions: Sequence[str], sidecar: Sidecar) -> None:
    rows = [f"{region}\t{row}" for region, row in zip(regions, _rows(connectome), strict=True)]
    _write(path, _lines(["Node", *regions], rows), sidecar)


def read_table(path: Path) -> pd.DataFrame:
    with reading(path):
        return _read(path, dtype=dict.fromkeys(TEXT_COLUMNS, str))


def read_signals(path: Path) -> Floats:
    """A series file's (samples, regions) values."""
    with reading(path):
        return _read(path, header=None, skiprows=1, dtype=float).to_numpy(copy=True)


def read_connectome(path: Path) -> Floats:
    with reading(path):
        return _read(path, header=None, skiprows=1, index_col=0).to_numpy(float, copy=True)


_UNQUOTED: dict[str, Any] = {"quoting": csv.QUOTE_NONE, "quotechar": None, "lineterminator": "\n"}


def _read(path: Path, **options: Any) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["n/a"], quoting=csv.QUOTE_NONE, **options)


def _rows(values: Floats) -> list[str]:
    # Five times as fast as pandas, which matters for a connectome of a million cells.
    template = "\t".join([DIGITS] * values.shape[1])
    return [(template % tuple(row)).replace("nan", "n/a") for row in values.tolist()]


def _lines(header: Sequence[str], rows: Sequence[str]) -> str:
    return "\n".join(["\t".join(header), *rows, ""])


def _write(path: Path, text: str, sidecar: Sidecar) -> None:
    write_text(path, text)
    write_json(path.with_suffix(".json"), {**sidecar, "FormatVersion": FORMAT_VERSION})
