"""Who takes part in a group analysis, in which group and with which covariates, and why the others do not."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from bids_brainode.errors import InputError, UsageError
from bids_brainode.io.participants import (
    Cell,
    Row,
    all_rows,
    find_participants_file,
    group_labels,
    others_listed,
    read_people,
)
from bids_brainode.io.records import Record
from bids_brainode.io.sheets import column_name
from bids_brainode.normative.covariates import Person
from bids_brainode.settings import Settings
from bids_brainode.timeseries import TimeSeries
from bids_brainode.workflows.covariates import DEFAULT_COVARIATES, from_table, with_motion
from bids_brainode.workflows.tasks import Covariates

NO_GROUP = "all"
NO_RESULTS = "in the participants table, but has no participant-level results"


@dataclass(frozen=True)
class Cohort:
    """The mappings are by participant label. Those with no entry in `reasons` are scored."""

    groups: dict[str, str]
    values: dict[str, Covariates]
    reasons: dict[str, str]
    covariates: list[str]
    control_label: str | None
    notes: list[str] = field(default_factory=list)
    unlisted: set[str] = field(default_factory=set)

    @property
    def scored(self) -> list[str]:
        return [label for label in self.values if label not in self.reasons]

    def person(self, label: str, load_scans: Callable[[], Sequence[TimeSeries]]) -> Person:
        values = self.values[label]
        covariates = {name: values[name] for name in self.covariates}
        site = str(values["site"]) if "site" in values else None
        return Person(f"sub-{label}", self.groups[label], covariates, load_scans, site)

    def as_table(self) -> pd.DataFrame:
        rows = [
            {"participant_id": f"sub-{label}", "group": self.groups.get(label)}
            | {name: values.get(name) for name in dict.fromkeys([*self.covariates, "site", "mean_fd"])}
            | {"included": int(label not in self.reasons), "reason": self.reasons.get(label)}
            for label, values in self.values.items()
        ]
        return pd.DataFrame(rows)


def assemble(
    settings: Settings, records: Sequence[Record], usable: Mapping[str, list[Record]], required: Sequence[str] | None
) -> Cohort:
    """`records` are one analysis's. `required` are a reference's covariates, which outrank the options."""
    labels = sorted({record.label for record in records})
    sessions = {record.label: record.entities.get("ses") for record in records}
    rows = _read_table(settings, sessions)
    session = records[0].entities.get("ses") if len(set(sessions.values())) == 1 else None
    others = {} if settings.participant_label else others_listed(settings, labels, session)
    group_column = column_name(settings.group_column or "group")
    asked = (
        list(required) if required is not None else settings.covariates and list(map(column_name, settings.covariates))
    )
    if group_column in (asked or []):
        raise UsageError("The group column cannot be a covariate too: that would remove the very difference sought.")
    listed = from_table(rows, DEFAULT_COVARIATES if asked is None else [*asked, "site"])
    values = {label: listed.get(label, {}) for label in labels}
    values |= {label: with_motion(values[label], runs) for label, runs in usable.items()}
    present = {name for label in usable for name in values[label]}
    if usable and (absent := [name for name in asked or [] if name not in present]):
        raise InputError(f"The covariate {', '.join(absent)} has no values. {_columns(settings, rows)}")
    covariates = [name for name in DEFAULT_COVARIATES if name in present] if asked is None else list(asked)
    groups = group_labels(rows | others, group_column)
    if settings.group_column and not groups:
        raise UsageError(f"--group-column {settings.group_column} has no values. {_columns(settings, rows)}")
    # The whole table counts, so that a task or session which only patients had does not make them the controls.
    elsewhere = [row[group_column].text for _, row in all_rows(settings) if group_column in row]
    groups = groups or dict.fromkeys([] if elsewhere else labels, NO_GROUP)
    reasons = {}
    for label in labels:
        lacking = ["group"] * (label not in groups) + [name for name in covariates if name not in values[label]]
        if label not in usable:
            verdicts = {f"{record.status}: {record.reason}" for record in records if record.label == label}
            reasons[label] = f"no usable run ({'; '.join(sorted(verdicts))})"
        elif lacking:
            reasons[label] = f"no value for {', '.join(lacking)}" if label in rows else "not in the participants table"
    control_label = _control_label(settings, [*groups.values(), *elsewhere])
    controls = [label for label in labels if groups.get(label) == control_label and label not in reasons]
    if control_label and not controls and not settings.reference:
        reasons = dict.fromkeys(labels, "none of the controls can be scored") | reasons
    for label in others:
        values[label], reasons[label] = {}, NO_RESULTS
    unlisted = set(labels) - set(rows) if rows else set()
    return Cohort(groups, values, reasons, covariates, control_label, [], unlisted)


def _read_table(settings: Settings, sessions: Mapping[str, str | None]) -> dict[str, Row]:
    """Each participant's row for their session."""
    path = find_participants_file(settings)
    if path is None and not settings.input_dir.is_dir():
        raise InputError(
            f"The input folder {settings.input_dir} does not exist, so its participants.tsv cannot be read. "
            "Give --participants-file, or any existing folder as INPUT to analyse without groups."
        )
    labels: dict[str | None, list[str]] = defaultdict(list)
    for label, session in sessions.items():
        labels[session].append(label)
    rows = read_people(settings, labels)
    if path and not rows:
        label, session = min(sessions.items())
        remedy = f" in ses-{session}. Add their rows, or choose other sessions with --session-label" * bool(session)
        raise InputError(f"{path} lists none of these participants, such as sub-{label}{remedy}.")
    return dict(sorted(rows.items()))


def _control_label(settings: Settings, spellings: Sequence[str]) -> str | None:
    """The first spelling of `--control-label`; None if there is one group, and so nothing to compare it with."""
    groups = {Cell(spelling, "").category: spelling for spelling in reversed(spellings)}
    found = groups.get(Cell(settings.control_label, "").category)
    if settings.reference:
        # A reference brings its own controls, and a group of patients must never recalibrate it.
        return found or settings.control_label
    if len(groups) > 1 and found is None:
        raise UsageError(
            f"No one is in the group {settings.control_label!r}. The groups are "
            f"{', '.join(sorted(groups.values()))}. Name the controls with --control-label."
        )
    return found if len(groups) > 1 else None


def _columns(settings: Settings, rows: Mapping[str, Row]) -> str:
    path, columns = find_participants_file(settings), sorted({name for row in rows.values() for name in row})
    return f"{path} has: {', '.join(columns)}." if path else "No participants.tsv was found: give --participants-file."
