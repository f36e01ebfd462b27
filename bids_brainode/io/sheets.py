"""Tables that people edit by hand or in a spreadsheet: participants, sessions and atlas labels."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.files import reading

BLANKS = {"", "n/a", "na", "nan", "#n/a", "null", "-", "."}
DELIMITERS = "\t;,"
MOST_TITLE_ROWS = 1_000
# A cell takes a hundred times its bytes once it is parsed, so a limit on bytes alone would not do.
LIMITS = {"bytes": 32_000_000, "lines": 200_000, "columns": 10_000, "cells": 2_000_000}
# How .xlsx and .ods files begin, and .xls.
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SAVE_AS_TEXT = "Save it as tab-separated text or as CSV, in UTF-8"


@dataclass(frozen=True)
class Sheet:
    """Trimmed cells by line number and then by column. Blank cells are left out of their row."""

    path: Path
    delimiter: str
    columns: list[str]
    rows: dict[int, dict[str, str]]


def column_name(text: str) -> str:
    """`Participant ID` and `participant_id` are one column."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", text).strip().casefold())


def read_sheet(path: Path, keys: Collection[str]) -> Sheet:
    """Read a tab-, comma- or semicolon-separated table from the first row that names one of `keys`."""
    with reading(path):
        text = _text(path)
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
            # With the wrong separator, a long line can be too long a cell.
            with suppress(csv.Error):
                for cells in islice(reader, MOST_TITLE_ROWS):
                    _check_size(path, "columns", len(cells))
                    columns = [column_name(cell) for cell in cells]
                    if any(key in columns for key in keys):
                        rows = _rows(path, columns, delimiter, _records(path, text, delimiter), reader.line_num)
                        return Sheet(path, delimiter, [name for name in columns if name], rows)
    start = text.strip().partition("\n")[0][:80]
    raise InputError(f"{path} has no column named {' or '.join(keys)}. It starts with {start!r}.")


def _text(path: Path) -> str:
    with path.open("rb") as stream:
        if stream.read(4) in WORKBOOKS:
            raise InputError(f"{path} is a workbook (.xlsx, .xls or .ods) or an archive, not text. {SAVE_AS_TEXT}.")
    _check_size(path, "bytes", path.stat().st_size)
    text = path.read_text(encoding="utf-8-sig")
    _check_size(path, "lines", text.count("\n"))
    _check_size(path, "cells", text.count("\n") + max(map(text.count, DELIMITERS)))
    return text


def _check_size(path: Path, what: str, count: int) -> None:
    if count > LIMITS[what]:
        raise InputError(
            f"{path} has {count:,} {what}, and the limit is {LIMITS[what]:,}. Keep only the rows and columns in use."
        )


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    # The added blank line is the last row, unless an open quotation swallows it.
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    line, end = 1, text.count("\n") + 2
    try:
        for cells in reader:
            if cells and reader.line_num == end:
                raise _open_quote(path, line)
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a cell is too long, or a quotation mark is never closed.") from error


def _open_quote(path: Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: a quotation mark is never closed, and hides what follows. Remove it.")


def _rows(
    path: Path, columns: list[str], delimiter: str, records: Iterator[tuple[int, list[str]]], header_line: int
) -> dict[int, dict[str, str]]:
    if repeated := sorted(name for name, count in Counter(columns).items() if name and count > 1):
        raise InputError(f"{path} has more than one column named {', '.join(repeated)}.")
    named = max(position for position, name in enumerate(columns) if name) + 1
    rows = {}
    for line, padded in records:
        cells = [cell.strip() for cell in padded]
        # A note may run over several lines, but one with a whole row's separators was closed by a later row's mark.
        if any("\n" in cell and cell.count(delimiter) >= named - 1 for cell in cells):
            raise _open_quote(path, line)
        if line <= header_line or not any(cells):
            continue
        # A lost or added separator would shift values under the wrong names.
        if len(cells) < named or any(cells[len(columns) :]):
            cause = " A quotation mark may never be closed." * any("\n" in cell for cell in cells)
            raise InputError(f"{path}, line {line}: {len(cells)} values under {len(columns)} column names.{cause}")
        rows[line] = {name: cell for name, cell in zip(columns, cells, strict=False) if cell.casefold() not in BLANKS}
    return rows
