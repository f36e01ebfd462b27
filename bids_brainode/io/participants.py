"""Groups and covariates, from `participants.tsv` and each person's `sessions.tsv`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bids_brainode.errors import InputError, UsageError
from bids_brainode.io.dataset import derivative_root, raw_around
from bids_brainode.io.files import read_json
from bids_brainode.io.sheets import (
    SAVE_AS_TEXT,
    Cell,
    Key,
    Row,
    Sheet,
    categories,
    cells_of,
    column_name,
    covariate_values,
    read_sheet,
)
from bids_brainode.io.vocabulary import (
    COVARIATE_NAMES,
    NO_GROUPS,
    Grouping,
    covariate_column,
    find_grouping,
    listed,
    per_year,
)
from bids_brainode.normative.covariates import level_key
from bids_brainode.settings import Settings

ID_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "sub", "sub_id", "scandir_id", "ptid")
SESSION_COLUMNS = ("session_id", "session")
NO_TABLE = "No participants.tsv was found: give --participants-file."

# A participant's label and their session's.
Visit = tuple[str, str | None]
Matcher = Callable[[Collection[str]], dict[str, Row]]


def find_participants_file(settings: Settings) -> Path | None:
    """The file that was named, or the first one in the derivatives, the raw dataset around them, or OUTPUT."""
    if settings.participants_file:
        return settings.participants_file
    if table := _first_file(_folders(settings), "participants.tsv"):
        return table
    for path in (path for folder in _folders(settings) for path in sorted(folder.glob("[Pp][Aa]*"))):
        if found := re.fullmatch(r"participants?(\.[ct]sv)?\.(?:[ct]sv|txt|(xls[xm]?|ods|numbers))", path.name.lower()):
            remedy = (
                f"{SAVE_AS_TEXT}, as participants.tsv" if found[2] else "Rename it, or give it as --participants-file"
            )
            raise InputError(f"There is no participants.tsv, and {path} is not read in its place. {remedy}.")
    return None


class Participants:
    """The participants table, read once. It is empty if there is none.

    The columns that are recognised as site, age and sex go by those names too, and `sources` has their own. Doubt
    about one is an error if it is `wanted`, as by default they all are.
    """

    def __init__(self, settings: Settings, wanted: Collection[str] | None = None) -> None:
        self.path, self._settings = find_participants_file(settings), settings
        self._named = [column_name(name) for name in settings.covariates or ()]
        self._wanted = COVARIATE_NAMES if wanted is None else wanted
        self._sheet = read_sheet(self.path, ID_COLUMNS) if self.path else None
        self._rows = list(_rows(self._sheet, ID_COLUMNS, "sub")) if self._sheet else []
        self.columns = [name for name in (self._sheet.columns if self._sheet else ()) if name not in ID_COLUMNS]
        self._dictionary: dict[str, Any] | None = None
        self.sources = self._recognise(self._rows, self.path, self._controls(self.path)) if self.path else {}
        self._positions: dict[str | None, list[int]] = defaultdict(list)
        for position, (_, row) in enumerate(self._rows):
            self._positions[_session_of(row)].append(position)
        self._matchers: dict[tuple[str | None, ...], Matcher] = {}

    def rows_of(self, visits: Iterable[Visit]) -> dict[Visit, Row]:
        """The row of each visit that the table lists."""
        labels: dict[str | None, set[str]] = defaultdict(set)
        for label, session in visits:
            labels[session].add(label)
        rows = {session: self._session_rows(own, session) for session, own in labels.items()}
        return {(label, session): own[label] for session, own in rows.items() for label in sorted(own)}

    def _session_rows(self, labels: Collection[str], session: str | None) -> dict[str, Row]:
        if self._sheet is None:
            return {}
        # Where sessions are named by date there is one per person, so those that have the same rows share the work.
        own = (None, _loose(session)) if session else self._positions
        named = tuple(name for name in own if name in self._positions)
        if named not in self._matchers:
            chosen = [self._rows[position] for position in sorted(n for name in named for n in self._positions[name])]
            self._matchers[named] = _matcher(self._sheet, ID_COLUMNS, "sub", chosen)
        rows = self._matchers[named](labels)
        folders = [self._sheet.path.parent, *_folders(self._settings)]
        for label in rows if session else ():
            if session and (path := _first_file(folders, f"sub-{label}/sub-{label}_sessions.tsv")):
                rows[label] = self._in_session(rows[label], session, path)
        return rows

    def others(self, labels: Collection[str], session: str | None) -> dict[str, Row]:
        """The people that the table lists for one session, or without one for any, but that are not among `labels`."""
        known = set(map(_loose, labels))
        return {
            label: row
            for label, row in self._rows
            if _loose(label) not in known and (not session or _session_of(row) in (None, _loose(session)))
        }

    def covariates(self, rows: Mapping[Key, Row], names: Collection[str]) -> dict[Key, dict[str, float | str]]:
        """The values in each of `rows`. Those that the table leaves blank are absent."""
        columns = {}
        for name in names:
            cells = cells_of(rows, column := column_name(name))
            large = column == "age" and any((cell.age or 0) > 100 for cell in cells.values())
            unit = str(self._described(self.sources.get("age", "age")).get("Units", "")) if large else ""
            columns[name] = covariate_values(cells, column, self._column(column), years=per_year(unit.lower()) == 1)
        return {key: {name: values[key] for name, values in columns.items() if key in values} for key in rows}

    def groups(self, rows: Mapping[Key, Row]) -> tuple[Grouping, dict[Key, str]]:
        """How the table is divided, and the group in each of `rows` that has one.

        The whole table counts, so that a task or session which only patients had does not make them the controls.
        """
        column, control = self._settings.group_column, self._settings.control_label
        everyone = [*(row for _, row in self._rows), *rows.values()]
        if self.path is None and column and column_name(column) != "none":
            raise UsageError(f"--group-column {column} has no values. {NO_TABLE}")
        grouping = find_grouping(everyone, column, control, self._levels, self.path) if self.path else Grouping()
        if grouping.column is None:
            if control is not None:
                raise UsageError(
                    f"--control-label {control} needs a group column: name one with --group-column. {self.contents}"
                )
            return grouping, {}
        cells = cells_of(rows, grouping.column)
        groups = categories(
            cells, grouping.column, [row[grouping.column] for row in everyone if grouping.column in row]
        )
        # A diagnosis is often left blank for the controls, and the patients would then be the only group.
        divided = len(grouping.labels) > 1 or len(cells) < len(rows)
        if grouping.control is None and (control is not None or divided) and not self._settings.reference:
            lack = f"No one is in the group {control!r}" if control else "It is unclear who the controls are"
            raise UsageError(
                f"{lack}. The groups are {listed(grouping.labels)}, in the column {grouping.column}"
                f"{', and some people have none' * (len(cells) < len(rows))}. "
                f"Name the controls with --control-label, or give {NO_GROUPS}."
            )
        return grouping, groups

    @property
    def contents(self) -> str:
        return f"{self.path} has: {listed(self.columns, 40) or 'no other column'}." if self.path else NO_TABLE

    def _column(self, name: str) -> list[Cell]:
        return [row[name] for _, row in self._rows if name in row]

    def _controls(self, path: Path) -> list[Row]:
        """Empty if they are in doubt, which `groups` reports to the jobs that need them."""
        rows, options = [row for _, row in self._rows], self._settings
        with suppress(InputError):
            found = find_grouping(rows, options.group_column, options.control_label, self._levels, path)
            if found.column and found.control:
                return [r for r in rows if found.column in r and r[found.column].category == level_key(found.control)]
        return []

    def _recognise(self, rows: Sequence[tuple[str, Row]], path: Path, controls: Sequence[Row] = ()) -> dict[str, str]:
        """Put the site, age and sex into `rows` under those names, and return the columns that they came from."""
        sources = {}
        for role in COVARIATE_NAMES:
            column, rival = covariate_column(role, [row for _, row in rows], self._named, controls)
            if rival and role in self._wanted:
                raise UsageError(
                    f"{path}: {column} and {rival} could each be the {role}, and they differ. "
                    "Name the right one, with your other covariates, in --covariates."
                )
            if column and not rival:
                sources[role] = column
        for role, column in sources.items():
            unit = per_year(column) if role == "age" else 1
            for _, row in rows:
                if column in row:
                    row[role] = replace(row[column], per_year=unit)
                else:
                    row.pop(role, None)
        return sources

    def _in_session(self, row: Row, session: str, path: Path) -> Row:
        """`row`, with what the person's `sessions.tsv` says of `session`."""
        sheet = read_sheet(path, SESSION_COLUMNS)
        visits = list(_rows(sheet, SESSION_COLUMNS, "ses"))
        if "age" in self._recognise(visits, path):
            # An age that is unknown for this session is not the first session's.
            row = {name: cell for name, cell in row.items() if name != "age"}
        return row | _matcher(sheet, SESSION_COLUMNS, "ses", visits)([session]).get(session, {})

    def _described(self, column: str) -> dict[str, Any]:
        """The column's entry in participants.json, which is opened only if the table leaves a question."""
        if self._dictionary is None:
            sidecar = self.path.with_suffix(".json") if self.path else None
            entries = read_json(sidecar) if sidecar and sidecar.exists() else {}
            self._dictionary = {column_name(name): entry for name, entry in entries.items() if isinstance(entry, dict)}
        return dict(self._dictionary.get(column, {}))

    def _levels(self, column: str) -> dict[str, str]:
        levels = self._described(column).get("Levels")
        return {
            level_key(label): str(meaning.get("Description", "") if isinstance(meaning, dict) else meaning)
            for label, meaning in (levels.items() if isinstance(levels, dict) else ())
        }


def _first_file(folders: Iterable[Path], name: str) -> Path | None:
    paths = (folder / name for folder in folders)
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def _folders(settings: Settings) -> list[Path]:
    root = derivative_root(settings.input_dir)
    raw = [*filter(None, [settings.raw_dataset]), *raw_around(root)]
    # The raw dataset's table is the one that people keep up to date, so INPUT comes first.
    return [settings.input_dir, root, *raw, settings.output_dir]


def _session_of(row: Row) -> str | None:
    """None for a row that names no session, and so holds for all."""
    return next((_loose(_bare(row[column].text, "ses")) for column in SESSION_COLUMNS if column in row), None)


def _rows(sheet: Sheet, keys: Sequence[str], prefix: str) -> Iterator[tuple[str, Row]]:
    key = next(key for key in keys if key in sheet.columns)
    for line, texts in sheet.rows.items():
        if key in texts:
            place = f"{sheet.path}, line {line}"
            row = {name: Cell(text, place, sheet.delimiter == ";") for name, text in texts.items() if name}
            yield _bare(texts[key], prefix), row


def _listed(rows: Iterable[tuple[str, Row]], key: str) -> dict[str, Row]:
    people: dict[str, Row] = {}
    for label, whole in rows:
        row = {name: cell for name, cell in whole.items() if name != key}
        first = people.setdefault(label, row)
        if first is not row and _meaning(first) != _meaning(row):
            raise InputError(f"{whole[key].place}: {whole[key].text} is listed a second time, with other values.")
    return people


def _meaning(row: Row) -> dict[str, float | str]:
    return {name: cell.category if cell.number is None else cell.number for name, cell in row.items()}


def _matcher(sheet: Sheet, keys: Sequence[str], prefix: str, rows: Iterable[tuple[str, Row]]) -> Matcher:
    """A function that finds each label's row: spelled exactly, or else alike but for case and leading zeros."""
    people = _listed(rows, next(key for key in keys if key in sheet.columns))
    alike: dict[str, list[str]] = defaultdict(list)
    for name in people:
        alike[_loose(name)].append(name)

    def match(labels: Collection[str]) -> dict[str, Row]:
        rivals = Counter(map(_loose, labels))
        matched = {}
        for label in labels:
            candidates = [label] if label in people else [name for name in alike[_loose(label)] if name not in labels]
            if len(candidates) > 1 or (candidates and label not in people and rivals[_loose(label)] > 1):
                raise InputError(
                    f"{sheet.path}: it is unclear whether {' or '.join(candidates)} means {prefix}-{label}."
                )
            if candidates:
                matched[label] = people[candidates[0]]
        return matched

    return match


def _bare(identifier: str, prefix: str) -> str:
    return re.sub(rf"^{prefix}-|(?<=\d)\.0$", "", identifier, flags=re.IGNORECASE)


def _loose(label: str) -> str:
    return label.casefold().lstrip("0")
