"""Who takes part in a group analysis, in which group and with which covariates, and why the others do not."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from bids_brainode.errors import InputError, UsageError
from bids_brainode.io.derivatives import pooled_mean_fd
from bids_brainode.io.participants import SESSION_COLUMNS, Participants
from bids_brainode.io.records import NOT_LISTED, Record
from bids_brainode.io.sheets import Cell, Row, categories, column_name
from bids_brainode.io.vocabulary import COVARIATE_NAMES, Grouping, listed
from bids_brainode.normative.covariates import ACQUISITION, BOTH, Person
from bids_brainode.settings import Settings
from bids_brainode.timeseries import TimeSeries
from bids_brainode.workflows.tasks import Covariates

DEFAULT_COVARIATES = ("site", "age", "sex", "mean_fd")
# Labels are taken for names or dates, not for ways of scanning, if there are many and none has this many people.
FEWEST_ALIKE = 4
NO_GROUP = "all"
NO_CONTROLS = "none of the controls can be scored"
NO_RESULTS = "in the participants table, but has no participant-level results"


def with_motion(covariates: Covariates, records: Sequence[Record]) -> Covariates:
    """The mean FD of the runs themselves outranks the table's."""
    measured = pooled_mean_fd(records)
    return covariates if measured is None else covariates | {"mean_fd": measured}


def acquisition(records: Sequence[Record]) -> dict[str, str]:
    """How one person's pooled runs were scanned and preprocessed, such as `acq-mb8`, `no rec` and `dir-AP & dir-PA`."""
    found: dict[str, set[str]] = {name: set() for name in ACQUISITION}
    for record in records:
        # NiBabies writes space-MNIInfant+1 for space-MNIInfant_cohort-1, and res-02 is res-2.
        space, _, cohort = record.entities.get("space", "").partition("+")
        entities = {"cohort": cohort, **record.entities, "space": space}
        entities["res"] = entities.get("res", "").lstrip("0")
        for name, key in ACQUISITION.items():
            found[name].add(f"{key}-{entities[key]}" if entities.get(key) else f"no {key}")
    return {name: BOTH.join(sorted(labels, key=str.casefold)) for name, labels in found.items()}


def differences(people: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Of each person's `acquisition`, the parts in which they differ, by part and then by person. Also any notes."""
    differing, notes = {}, []
    for name, key in ACQUISITION.items():
        cells = {label: Cell(own[name], "") for label, own in people.items()}
        labels = categories(cells, name, [])
        counts = Counter(labels.values())
        if len(counts) >= max(FEWEST_ALIKE, len(people) / 2) and max(counts.values()) < FEWEST_ALIKE:
            notes.append(f"Hardly anyone shares a label for {key}-, so it is taken for a name and not adjusted for.")
        elif len(counts) > 1:
            differing[name] = labels
    return differing, notes


def age_notes(rows: Collection[Row]) -> list[str]:
    ages = [row["age"] for row in rows if "age" in row]
    notes = ["Ages are converted to years."] * any(cell.per_year > 1 for cell in ages)
    if rough := [cell for cell in ages if cell.is_rough_age]:
        taken = listed(sorted({f"{cell.text} as {cell.age:g}" for cell in rough}), 6)
        notes.append(f"Ages that are ranges or limits, in {len(rough)} of {len(ages)} rows, are taken so: {taken}.")
    return notes


@dataclass(frozen=True)
class Cohort:
    """The mappings are by participant label. Those with no entry in `reasons` are scored.

    `unlisted` have runs but no row in the table. `differing` names what differs in the scored people's acquisitions.
    """

    groups: dict[str, str]
    values: dict[str, Covariates]
    reasons: dict[str, str]
    covariates: list[str]
    control_label: str | None
    notes: list[str] = field(default_factory=list)
    unlisted: set[str] = field(default_factory=set)
    differing: list[str] = field(default_factory=list)

    @property
    def scored(self) -> list[str]:
        return [label for label in self.values if label not in self.reasons]

    @property
    def controls(self) -> list[str]:
        return [label for label in self.scored if self.control_label in (None, self.groups[label])]

    def person(self, label: str, load_scans: Callable[[], Sequence[TimeSeries]]) -> Person:
        values = self.values[label]
        covariates = {name: values[name] for name in self.covariates}
        site = str(values["site"]) if "site" in values else None
        scanned = " with ".join(str(values[name]) for name in self.differing)
        return Person(f"sub-{label}", self.groups[label], covariates, load_scans, site, scanned)

    def as_table(self) -> pd.DataFrame:
        rows = [
            {"participant_id": f"sub-{label}", "group": self.groups.get(label)}
            | {name: values.get(name) for name in dict.fromkeys([*self.covariates, "site", "mean_fd", *self.differing])}
            | {"included": int(label not in self.reasons), "reason": self.reasons.get(label)}
            for label, values in self.values.items()
        ]
        return pd.DataFrame(rows)


def assemble(
    settings: Settings,
    records: Sequence[Record],
    usable: Mapping[str, list[Record]],
    required: Sequence[str] | None,
    *,
    borrows: bool = False,
) -> Cohort:
    """`records` are one analysis's. `required` are a reference's covariates, which outrank the options.

    An analysis that `borrows` another session's controls needs none of its own.
    """
    sessions = dict(sorted({record.label: record.entities.get("ses") for record in records}.items()))
    table, rows = _read_table(settings, sessions, required)
    unlisted = set(sessions) - set(rows) if table.path else set()
    usable = {label: runs for label, runs in usable.items() if label not in unlisted}
    visits = {session for label, session in sessions.items() if label not in unlisted}
    others = {} if settings.participant_label else table.others(sessions, visits.pop() if len(visits) == 1 else None)
    grouping, groups = table.groups(rows | others)
    if grouping.column is None:
        groups = {label: NO_GROUP for label in sessions if label not in unlisted}

    asked = _asked(settings, table, grouping) if required is None else [n for n in required if n not in ACQUISITION]
    given = table.covariates(rows, DEFAULT_COVARIATES if asked is None else [*asked, "site"])
    values = {label: given.get(label, {}) for label in sessions}
    scanned = {label: acquisition(runs) for label, runs in usable.items()}
    values |= {label: with_motion(values[label], runs) | scanned[label] for label, runs in usable.items()}
    present = {name for label in usable for name in values[label]}
    if usable and (absent := [name for name in asked or [] if name not in present]):
        raise InputError(f"The covariate {', '.join(absent)} has no values. {table.contents}")
    covariates = [name for name in DEFAULT_COVARIATES if name in present] if asked is None else asked

    reasons = {}
    for label in sessions:
        lacking = ["group"] * (label not in groups) + [name for name in covariates if name not in values[label]]
        if label in unlisted:
            reasons[label] = NOT_LISTED
        elif label not in usable:
            verdicts = {f"{record.status}: {record.reason}" for record in records if record.label == label}
            reasons[label] = f"no usable run ({'; '.join(sorted(verdicts))})"
        elif lacking:
            reasons[label] = f"no value for {', '.join(lacking)}"
    control_label = grouping.control if len(grouping.labels) > 1 else None
    if settings.reference:
        # A reference brings its own controls, and a group of patients must never recalibrate it.
        control_label = grouping.control or settings.control_label or "control"
    controls = [label for label in usable if label not in reasons and control_label in (None, groups[label])]
    if control_label and not controls and not settings.reference and not borrows:
        reasons = dict.fromkeys(sessions, NO_CONTROLS) | reasons

    differing, remarks = differences({label: own for label, own in scanned.items() if label not in reasons})
    if required is not None:
        covariates = list(required)
    elif asked != []:
        covariates = list(dict.fromkeys([*covariates, *differing]))
    for name, labels in differing.items():
        values |= {label: values[label] | {name: text} for label, text in labels.items()}
        remarks.append(_acquisition_note(name, labels, controls, adjusted=name in covariates))
    # Their sites show which ones are lost as a whole.
    sites = table.covariates(rows | others, ["site"])
    for label in others:
        values[label], reasons[label] = sites.get(label, {}), NO_RESULTS
    notes = [
        *_table_notes(settings, table, grouping, covariates),
        *age_notes(rows.values() if "age" in covariates else ()),
    ]
    return Cohort(groups, values, reasons, covariates, control_label, notes + remarks, unlisted, list(differing))


def withdrawn_analyses(settings: Settings, analyses: Mapping[str, Sequence[Record]]) -> set[str]:
    """Those of whose people the table lists none. If that is all of them, it is the wrong table, which is refused."""
    table = Participants(settings, ())
    everyone = len(table.others((), None))
    emptied = {
        name for name, runs in analyses.items() if len(table.others({run.label for run in runs}, None)) == everyone
    }
    return emptied if len(emptied) < len(analyses) else set()


def _read_table(
    settings: Settings, sessions: Mapping[str, str | None], required: Sequence[str] | None
) -> tuple[Participants, dict[str, Row]]:
    """The table, and each participant's row for their session."""
    named = settings.covariates if required is None else required
    table = Participants(settings, None if named is None else ["site", *map(column_name, named)])
    if table.path is None and not settings.input_dir.is_dir():
        raise InputError(
            f"The input folder {settings.input_dir} does not exist, so its participants.tsv cannot be read. "
            "Give --participants-file, or any existing folder as INPUT to analyse without groups."
        )
    rows = {label: row for (label, _), row in table.rows_of(sessions.items()).items()}
    if table.path and not rows:
        label, session = min(sessions.items())
        remedy = f" in ses-{session}. Add their rows, or choose other sessions with --session-label" * bool(session)
        raise InputError(f"{table.path} lists none of these participants, such as sub-{label}{remedy}.")
    return table, dict(sorted(rows.items()))


def _asked(settings: Settings, table: Participants, grouping: Grouping) -> list[str] | None:
    """`--covariates`, by the names that the outputs give them."""
    if settings.covariates is None:
        return None
    names = {key: name for name, key in ACQUISITION.items() if key not in table.columns}
    names |= {column: role for role, column in table.sources.items()}
    asked = list(dict.fromkeys(names.get(name, name) for name in map(column_name, settings.covariates)))
    if any(table.sources.get(name, name) == grouping.column for name in asked):
        raise UsageError("The group column cannot be a covariate too: that would remove the very difference sought.")
    if "group" in asked:
        raise UsageError("The outputs keep the name group for the groups. Rename that column to use it as a covariate.")
    return asked


def _table_notes(settings: Settings, table: Participants, grouping: Grouping, covariates: Sequence[str]) -> list[str]:
    """What was used and what was not."""
    notes = []
    if table.path:
        used = {"group": grouping.column} | {name: table.sources.get(name, name) for name in ["site", *covariates]}
        asked = [column_name(name) for term in (*(settings.test or ()), *settings.predict) for name in term.split(":")]
        used |= {name: table.sources.get(name, name) for name in asked if name not in (*used, *used.values())}
        used = {name: column for name, column in used.items() if column in table.columns}
        named = [name if name == column else f"{column} as {name}" for name, column in used.items()]
        idle = [name for name in table.columns if name not in (*used.values(), *SESSION_COLUMNS)]
        notes.append(
            f"Columns of {table.path.name} that are used: {', '.join(named) or 'none'}."
            + f" Not used: {listed(idle)}." * bool(idle)
            + f" The controls are those labelled {grouping.control}." * bool(grouping.control)
        )
    if grouping.control is None:
        cause = "No group column is used" if table.path else "No participants table was found"
        if grouping.column:
            cause = f"None of the groups ({listed(grouping.labels)}) is taken for the controls"
        outcome = (
            "nobody counts as a local control" if settings.reference else "everyone, patient or not, is in the norm"
        )
        notes.append(f"{cause}, so {outcome}.")
    lacking = [name for name in COVARIATE_NAMES if name not in covariates]
    if lacking and settings.covariates is None and not settings.reference:
        notes.append(f"Not adjusted for, because no column was found: {', '.join(lacking)}.")
    return notes


def _acquisition_note(name: str, labels: Mapping[str, str], controls: Sequence[str], *, adjusted: bool) -> str:
    people, among_controls = Counter(labels.values()), Counter(labels.get(label) for label in controls)
    counts = [f"{text} ({count}, of them controls: {among_controls[text]})" for text, count in sorted(people.items())]
    scores = "This is adjusted for" if adjusted else "This is no covariate, so a person's z and p may reflect it"
    return f"People differ in {ACQUISITION[name]}: {listed(counts)}. {scores}. Contrasts compare like with like."
