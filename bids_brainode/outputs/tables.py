"""Writing TSV files with their JSON sidecars, and reading them back."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from isal import igzip

from bids_brainode.arrays import Floats, Integers, ParallelMap, from_upper_half
from bids_brainode.atomic import write_bytes, write_text
from bids_brainode.errors import InputError
from bids_brainode.files import reading
from bids_brainode.outputs.files import TEXT_COLUMNS
from bids_brainode.outputs.migrations import FORMAT_VERSION, has_escaped_text
from bids_brainode.outputs.numbers import DIGITS, MISSING, as_lines, from_lines

EXPORTED_DIGITS = 5
# Until it is joined to its row, a cell takes five times the memory.
ROWS_AT_ONCE = 10_000

# A spreadsheet would run such text as a formula, so it is written after an apostrophe. A plain number is no formula.
FORMULA = r"(?=[=+\-@])(?![+-]?[\d.]*$)"
NEEDS_CARE = re.compile(r'^[=+\-@]|[\t\r\n"]')
REMEDY = "Run the level that wrote it again, which makes it anew."

Sidecar = Mapping[str, Any]


def write_json(path: Path, content: Sidecar) -> None:
    write_text(path, as_json(content))


def as_json(content: Sidecar) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_table(path: Path, table: pd.DataFrame, sidecar: Sidecar) -> None:
    parts = (table[start : start + ROWS_AT_ONCE] for start in range(0, len(table), ROWS_AT_ONCE))
    _write(path, _under_header(list(table), map(_rows, parts)), sidecar)


def _rows(table: pd.DataFrame) -> bytes:
    columns = [_cells(column) for _, column in table.items()]
    return b"\n".join(map(b"\t".join, zip(*columns, strict=True)))


def _cells(column: pd.Series) -> list[bytes]:
    if column.dtype.kind == "f":
        (line,) = as_lines(column.to_numpy(float, na_value=np.nan)[None])
        return line.split(b"\t")
    codes, values = pd.factorize(column)
    # A missing value's code is -1, which takes the last text.
    texts = np.array([*(_quoted(value).encode() for value in values.tolist()), MISSING.encode()], object)
    cells: list[bytes] = texts[codes].tolist()
    return cells


def write_series(
    path: Path, signals: Floats, regions: Sequence[str], sidecar: Sidecar, digits: int | None = DIGITS
) -> None:
    _write(path, _under_header(regions, as_lines(signals, digits)), sidecar)


def write_connectome(path: Path, connectome: Floats, regions: Sequence[str], sidecar: Sidecar) -> None:
    lines = zip(regions, as_lines(connectome), strict=True)
    rows = [f"{_quoted(region)}\t".encode() + line for region, line in lines]
    _write(path, _under_header(["Node", *regions], rows), sidecar)


def copy_table(source: Path, path: Path, sidecar: Sidecar) -> None:
    _write(path, _content(source), sidecar)


def write_edges(
    path: Path,
    people: pd.DataFrame,
    edges: Sequence[str],
    values: Floats,
    sidecar: Sidecar,
    parallel_map: ParallelMap = map,
) -> None:
    """Write each person's columns and then their edges, gzipped, a row at a time. R and pandas both know NA."""
    lines = parallel_map(_exported, list(values))
    path.parent.mkdir(parents=True, exist_ok=True)
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) as stream:
        stream.write(_under_header([*people, *edges], []))
        for person, numbers in zip(people.itertuples(index=False), lines, strict=True):
            cells = [
                "NA" if pd.isna(cell) else _quoted(cell) if isinstance(cell, str) else f"{cell:.15g}" for cell in person
            ]
            stream.write("\t".join([*cells, ""]).encode() + numbers + b"\n")
    write_json(path.with_suffix("").with_suffix(".json"), {**sidecar, "FormatVersion": FORMAT_VERSION})


def _exported(row: Floats) -> bytes:
    return next(as_lines(row[None], EXPORTED_DIGITS, "NA"))


def read_table(path: Path) -> pd.DataFrame:
    content = _content(path)
    marked = (b'"' in content or b"'" in content) and has_escaped_text(path)
    quoting = csv.QUOTE_MINIMAL if marked else csv.QUOTE_NONE
    with reading(path):
        table = pd.read_csv(
            io.BytesIO(content),
            sep="\t",
            quoting=quoting,
            dtype=dict.fromkeys(TEXT_COLUMNS, str),
            keep_default_na=False,
            na_values=[MISSING],
        )
    return table.replace(f"^'{FORMULA}", "", regex=True) if marked else table


def read_signals(path: Path) -> Floats:
    """Read a series file's (samples, regions) values."""
    content = _content(path)
    with reading(path):
        return _numbers(content).copy()


@lru_cache(maxsize=3)
def _numbers(content: bytes) -> Floats:
    """Parse a series. Several steps in a row read the same one."""
    return from_lines(content.partition(b"\n")[2])


def read_names(path: Path) -> list[str]:
    """Read the names in a series file's header."""
    with reading(path), path.open(encoding="utf-8-sig") as stream:
        return [re.sub(f"^'{FORMULA}", "", name) for name in next(csv.reader(stream, delimiter="\t"))]


def read_connectome(path: Path) -> Floats:
    """Read a (regions, regions) connectome. It is symmetric, so only its upper half is parsed."""
    header, _, body = _content(path).replace(b"\r", b"").partition(b"\n")
    if body.endswith(b"\n\n"):
        body = body.rstrip(b"\n") + b"\n"
    borders = _cell_borders(path, header, body)
    with reading(path):
        connectome = from_upper_half(_numbers_between(body, borders.diagonal(), borders[:, -1]))
        # One whole column shows whether someone has kept only one half.
        fullest = np.isnan(connectome).sum(0).argmin()
        column = _numbers_between(body, borders[:, fullest], borders[:, fullest + 1])
    if not np.allclose(column, connectome[fullest], atol=1e-6, equal_nan=True):
        raise InputError(f"{path} is not symmetric. {REMEDY}")
    return connectome


def _cell_borders(path: Path, header: bytes, body: bytes) -> Integers:
    """Find each row's tabs and its end, as (regions, regions + 1), and check the rows against the header."""
    # R leaves out the header's first cell.
    regions = max(header.count(b"\t"), body.count(b"\t", 0, body.find(b"\n")), 1)
    text = np.frombuffer(body, np.uint8)
    line_ends = np.flatnonzero(text == ord("\n"))
    check_rows(path, len(line_ends), regions)
    tabs = np.flatnonzero(text == ord("\t"))
    if not np.array_equal(tabs.searchsorted(line_ends), regions * np.arange(1, regions + 1)):
        raise InputError(f"{path} does not have {regions} values in each row. {REMEDY}")
    starts = [0, *(line_ends[:-1] + 1).tolist()]
    labels = [body[start:end] for start, end in zip(starts, tabs[::regions].tolist(), strict=True)]
    names = header.split(b"\t")[-regions:]
    if labels != names and sorted(labels) == sorted(names):
        raise InputError(f"{path} has its rows in another order than its columns. {REMEDY}")
    return np.column_stack([tabs.reshape(regions, regions), line_ends])


def _numbers_between(text: bytes, starts: Integers, ends: Integers) -> Floats:
    """Parse the cells that lie between these pairs of tabs or line ends."""
    parts = (text[start + 1 : end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
    return from_lines(b"\t".join(parts)).ravel()


def check_rows(path: Path, found: int, expected: int | None) -> None:
    if found != expected:
        raise InputError(f"{path} has {found} rows, not {expected}. {REMEDY}")


def _content(path: Path) -> bytes:
    with reading(path):
        content = path.read_bytes()
    if not content.endswith(b"\n"):
        raise InputError(f"{path} is truncated. {REMEDY}")
    return content


def _quoted(value: object) -> str:
    """Write a value as one cell, which a spreadsheet will not run."""
    if not isinstance(value, str):
        return str(value)
    if not NEEDS_CARE.search(value):
        return value
    text = re.sub(f"^{FORMULA}", "'", re.sub(r"[\t\r\n]+", " ", value))
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text


def _under_header(header: Sequence[str], rows: Iterable[bytes]) -> bytes:
    return b"\n".join(["\t".join(map(_quoted, header)).encode(), *rows, b""])


def _write(path: Path, content: bytes, sidecar: Sidecar) -> None:
    write_bytes(path, content)
    write_json(path.with_suffix(".json"), {**sidecar, "FormatVersion": FORMAT_VERSION})
