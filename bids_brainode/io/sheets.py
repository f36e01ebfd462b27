"""Tables that people edit by hand or in a spreadsheet: participants, sessions and atlas labels."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.files import reading

BLANKS = {"", "n/a", "na", "nan", "#n/a", "null", "-", "."}


@dataclass(frozen=True)
class Sheet:
    """Trimmed cells by line number and then by column. Blank cells are left out of their row."""

    path: Path
    delimiter: str
    columns: list[str]
    rows: dict[int, dict[str, str]]


def column_name(text: str) -> str:
    """`Participant ID` and `participant_id` are one column."""
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def read_sheet(path: Path, keys: Collection[str]) -> Sheet:
    """Read a tab-, comma- or semicolon-separated table from the first row that names one of `keys`."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in "\t;,":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
            for cells in reader:
                columns = [column_name(cell) for cell in cells]
                if any(key in columns for key in keys):
                    lines = {reader.line_num: cells for cells in reader}  # noqa: B035
                    return Sheet(path, delimiter, [name for name in columns if name], _rows(path, columns, lines))
    start = text.strip().partition("\n")[0][:80]
    raise InputError(f"{path} has no column named {' or '.join(keys)}. It starts with {start!r}.")


def _rows(path: Path, columns: list[str], lines: dict[int, list[str]]) -> dict[int, dict[str, str]]:
    if repeated := sorted({name for name in columns if name and columns.count(name) > 1}):
        raise InputError(f"{path} has more than one column named {', '.join(repeated)}.")
    named = max(position for position, name in enumerate(columns) if name) + 1
    rows = {}
    for line, cells in lines.items():
        cells = [cell.strip() for cell in cells]
        if not any(cells):
            continue
        # A lost or added separator would shift values under the wrong names.
        if len(cells) < named or any(cells[len(columns) :]):
            raise InputError(f"{path}, line {line}: {len(cells)} values under {len(columns)} column names.")
        if any("\n" in cell and "\t" in cell for cell in cells):
            raise InputError(f"{path}, before line {line}: a quotation mark is never closed.")
        rows[line] = {name: cell for name, cell in zip(columns, cells, strict=False) if cell.casefold() not in BLANKS}
    return rows
