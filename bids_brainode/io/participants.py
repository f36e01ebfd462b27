"""Groups and covariates, from `participants.tsv` and each person's `sessions.tsv`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.dataset import derivative_root
from bids_brainode.io.sheets import Sheet, read_sheet
from bids_brainode.settings import Settings

ID_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "sub")
SESSION_COLUMNS = ("session_id", "session")
CATEGORIES, NUMBERS = ("site", "sex"), ("age", "mean_fd")
SEXES = {"male": "m", "female": "f"}
# The first are never data. The second are taken for codes only far from a column's other values.
MISSING_CODES, LIKELY_MISSING_CODES = (-999, -9999), (-9, -99, 999, 9999, 99999)


@dataclass(frozen=True)
class Cell:
    """A value as typed, and where it stands."""

    text: str
    place: str
    decimal_comma: bool = False

    @property
    def number(self) -> float | None:
        try:
            number = float(self.text.replace(",", ".") if self.decimal_comma else self.text)
        except ValueError:
            return None
        return number if math.isfinite(number) and "_" not in self.text else None

    @property
    def category(self) -> str:
        """`Control` and `control` are one category, and so are `1` and `1.0`."""
        return " ".join(self.text.casefold().split()) if self.number is None else f"{self.number:.15g}"


Row = dict[str, Cell]
Matcher = Callable[[Collection[str]], dict[str, Row]]


def find_participants_file(settings: Settings) -> Path | None:
    """The file that was named, or the first one in the derivatives, the raw dataset around them, or OUTPUT."""
    if settings.participants_file:
        return settings.participants_file
    tables = (folder / "participants.tsv" for folder in _folders(settings))
    return next((table for table in tables if table.exists() or table.is_symlink()), None)


def read_people(settings: Settings, labels: Mapping[str | None, Collection[str]]) -> dict[str, Row]:
    """The row of each participant that the table lists, if there is one. `labels` holds each session's people."""
    path = find_participants_file(settings)
    if path is None:
        return {}
    sheet = read_sheet(path, ID_COLUMNS)
    rows = list(_rows(sheet, ID_COLUMNS, "sub"))
    positions: dict[str | None, list[int]] = defaultdict(list)
    for position, (_, row) in enumerate(rows):
        positions[_session_of(row)].append(position)

    # Where sessions are named by date there is one per person, so those that have the same rows share the work.
    @cache
    def matcher(*sessions: str | None) -> Matcher:
        chosen = sorted(position for session in sessions for position in positions[session])
        return _matcher(sheet, ID_COLUMNS, "sub", [rows[position] for position in chosen])

    people = {}
    for session, own in labels.items():
        named = [name for name in (None, _loose(session)) if name in positions] if session else positions
        for label, row in matcher(*named)(own).items():
            people[label] = _in_session(row, label, session, [path.parent, *_folders(settings)]) if session else row
    return people


def all_rows(settings: Settings, session: str | None = None) -> list[tuple[str, Row]]:
    """The table's labels and rows, whether or not they have data. Without `session`, those of every session."""
    path = find_participants_file(settings)
    rows = _rows(read_sheet(path, ID_COLUMNS), ID_COLUMNS, "sub") if path else ()
    return [(label, row) for label, row in rows if not session or _session_of(row) in (None, _loose(session))]


def others_listed(settings: Settings, labels: Collection[str], session: str | None) -> dict[str, Row]:
    """The people that the table lists for one session, but that are not among `labels`."""
    known = set(map(_loose, labels))
    return {label: row for label, row in all_rows(settings, session) if _loose(label) not in known}


def covariate_values(rows: Mapping[str, Row], column: str) -> dict[str, float | str]:
    """One column by participant: numbers if it is mostly numbers, else categories. Blanks are left out."""
    cells = {label: row[column] for label, row in rows.items() if column in row}
    numbers = {label: number for label, cell in cells.items() if (number := cell.number) is not None}
    # "1,5" and "89+" count as numbers here, so that they are refused and never become categories.
    numeric = sum(bool(re.fullmatch(r"[-+<>]?[\d.,]+[+%]?", cell.text)) for cell in cells.values())
    if column in CATEGORIES or (column not in NUMBERS and max(numeric, len(numbers)) <= len(cells) / 2):
        _refuse_codes(column, cells, {*MISSING_CODES, -99, *(LIKELY_MISSING_CODES if column == "sex" else ())})
        synonyms = SEXES if column == "sex" else {}
        return {label: synonyms.get(cell.category, cell.category) for label, cell in cells.items()}
    for label, cell in cells.items():
        if label not in numbers:
            raise InputError(
                f"{cell.place}: {column} is {cell.text!r}. Write a plain number with a decimal point, or n/a."
            )
    _refuse_codes(column, cells, _codes_among(column, set(numbers.values())))
    return dict(numbers)


def group_labels(rows: Mapping[str, Row], column: str) -> dict[str, str]:
    """Each participant's group, in the spelling that the table uses most for it."""
    cells = {label: row[column] for label, row in rows.items() if column in row}
    _refuse_codes(column, cells, {*MISSING_CODES, -99})
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in cells.values():
        spellings[cell.category][cell.text if cell.number is None else cell.category] += 1
    return {label: spellings[cell.category].most_common(1)[0][0] for label, cell in cells.items()}


def _codes_among(column: str, values: set[float]) -> set[float]:
    if column in NUMBERS:
        return {value for value in values if value < 0 or value in LIKELY_MISSING_CODES}
    plain = values - {*MISSING_CODES, *LIKELY_MISSING_CODES}
    low, high = min(plain, default=-math.inf), max(plain, default=math.inf)
    reach = 2 * (high - low)
    return {*MISSING_CODES, *(code for code in LIKELY_MISSING_CODES if not low - reach <= code <= high + reach)}


def _refuse_codes(column: str, cells: Mapping[str, Cell], codes: Collection[float]) -> None:
    for cell in cells.values():
        if cell.number in codes:
            raise InputError(
                f"{cell.place}: {column} is {cell.text}, which looks like a code for a missing value. Write n/a."
            )


def _folders(settings: Settings) -> list[Path]:
    root = derivative_root(settings.input_dir)
    raw = [parent.parent for parent in root.parents[:2] if parent.name == "derivatives"]
    # The raw dataset's table is the one that people keep up to date, so INPUT comes first.
    return [settings.input_dir, root, *raw, settings.output_dir]


def _in_session(row: Row, label: str, session: str, folders: Sequence[Path]) -> Row:
    """`row`, with what the person's `sessions.tsv` says of `session`."""
    tables = (folder / f"sub-{label}" / f"sub-{label}_sessions.tsv" for folder in folders)
    table = next((table for table in tables if table.exists() or table.is_symlink()), None)
    if table is None:
        return row
    sheet = read_sheet(table, SESSION_COLUMNS)
    if any("age" in cells for cells in sheet.rows.values()):
        # An age that is unknown for this session is not the first session's.
        row = {name: cell for name, cell in row.items() if name != "age"}
    match = _matcher(sheet, SESSION_COLUMNS, "ses", _rows(sheet, SESSION_COLUMNS, "ses"))
    return row | match([session]).get(session, {})


def _session_of(row: Row) -> str | None:
    """None for a row that names no session, and so holds for all."""
    return next((_loose(_bare(row[column].text, "ses")) for column in SESSION_COLUMNS if column in row), None)


def _rows(sheet: Sheet, keys: Sequence[str], prefix: str) -> Iterator[tuple[str, Row]]:
    key = next(key for key in keys if key in sheet.columns)
    for line, texts in sheet.rows.items():
        if key in texts:
            place = f"{sheet.path}, line {line}"
            row = {name: Cell(text, place, sheet.delimiter == ";") for name, text in texts.items()}
            yield _bare(texts[key], prefix), row


def _listed(rows: Iterable[tuple[str, Row]], key: str) -> dict[str, Row]:
    listed: dict[str, Row] = {}
    for label, whole in rows:
        row = {name: cell for name, cell in whole.items() if name != key}
        first = listed.setdefault(label, row)
        if {name: cell.category for name, cell in first.items()} != {name: cell.category for name, cell in row.items()}:
            raise InputError(f"{whole[key].place}: {whole[key].text} is listed a second time, with other values.")
    return listed


def _matcher(sheet: Sheet, keys: Sequence[str], prefix: str, rows: Iterable[tuple[str, Row]]) -> Matcher:
    """A function that finds each label's row: spelled exactly, or else alike but for case and leading zeros."""
    listed = _listed(rows, next(key for key in keys if key in sheet.columns))
    alike: dict[str, list[str]] = defaultdict(list)
    for name in listed:
        alike[_loose(name)].append(name)

    def match(labels: Collection[str]) -> dict[str, Row]:
        rivals = Counter(map(_loose, labels))
        matched = {}
        for label in labels:
            candidates = [label] if label in listed else [name for name in alike[_loose(label)] if name not in labels]
            if len(candidates) > 1 or (candidates and label not in listed and rivals[_loose(label)] > 1):
                raise InputError(
                    f"{sheet.path}: it is unclear whether {' or '.join(candidates)} means {prefix}-{label}."
                )
            if candidates:
                matched[label] = listed[candidates[0]]
        return matched

    return match


def _bare(identifier: str, prefix: str) -> str:
    return re.sub(rf"^{prefix}-|(?<=\d)\.0$", "", identifier, flags=re.IGNORECASE)


def _loose(label: str) -> str:
    return label.casefold().lstrip("0")
