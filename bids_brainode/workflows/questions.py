"""What `--test` and `--predict` ask of each analysis. All of it is settled before anything is computed or replaced."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from bids_brainode.connectivity.estimators import ESTIMATORS
from bids_brainode.errors import UsageError
from bids_brainode.io.names import entities_of, stem_of, without
from bids_brainode.io.participants import SESSION_COLUMNS, Participants
from bids_brainode.io.records import Record
from bids_brainode.io.sheets import column_name
from bids_brainode.normative.covariates import ACQUISITION
from bids_brainode.settings import Settings
from bids_brainode.stats.design import BLOCKS, PERSON, Design, UnanswerableError, contrasts_of, is_number, tidy
from bids_brainode.stats.inference import plan
from bids_brainode.stats.prediction import Target, make_target
from bids_brainode.workflows.cohort import NO_CONTROLS, Cohort, acquisition, differences

KINDS = (*ESTIMATORS, "tangent")
PAIRED_HINT = "Sessions are tested apart. To compare them within people, give --test session or --test group:session."

# An analysis's cohort, and each person's usable runs.
Members = tuple[Cohort, Mapping[str, list[Record]]]


@dataclass(frozen=True)
class Sample:
    """The visits of one analysis, or of all sessions of a task and atlas, and what is to be done with them.

    `table` is tidy, and has a row for each entry of `runs`. `excluded` has the reason for each other person.
    """

    name: str
    table: pd.DataFrame
    runs: list[list[Record]]
    covariates: list[str]
    excluded: dict[str, str]
    control_label: str | None
    spans_sessions: bool
    designs: list[Design] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def blocks(self) -> list[str]:
        return [name for name in BLOCKS if name in self.table]

    @property
    def adjusted_for(self) -> list[str]:
        """Any other question is also adjusted for the group, unless that only names the state of a session."""
        return self.covariates + ["group"] * (not self.changes("group"))

    @property
    def references(self) -> dict[str, str]:
        return {"group": self.control_label} if self.control_label else {}

    def changes(self, column: str) -> bool:
        return bool(self.table.groupby(PERSON)[column].nunique().max() > 1)


def plan_questions(settings: Settings, analyses: Mapping[str, Members]) -> dict[str, Sample]:
    """A sample for each analysis that has people, and for each set of sessions that a question spans.

    What cannot be answered gets a note. It is an error if it was asked for and can be answered nowhere.
    """
    if settings.connectome not in (None, *KINDS):
        raise UsageError(f"--connectome {settings.connectome} is none of {', '.join(KINDS)}.")
    if settings.test == () and not settings.predict:
        return {}
    asked = [*(settings.test or ()), *settings.predict]
    names, extra = _read_columns(settings, analyses, {name for term in asked for name in term.split(":")})
    terms = list(dict.fromkeys(":".join(map(names.__getitem__, term.split(":"))) for term in settings.test or ()))
    targets = list(dict.fromkeys(names[name] for name in settings.predict))

    apart = {name: sample for name, own in analyses.items() if (sample := _sample(name, [own], extra))}
    sessions = defaultdict(list)
    for name in apart:
        sessions[across_sessions(name)].append(name)
    samples = dict(apart)
    for name, parts in sessions.items():
        joint = _sample(name, [analyses[part] for part in parts], extra) if len(parts) > 1 else None
        for term in ["group"] if settings.test is None else terms:
            for sample in [joint] if joint and _is_paired(joint, term) else map(apart.__getitem__, parts):
                _add_test(sample, term)
        for target in targets:
            _add_prediction(joint or apart[parts[0]], target)
        if joint and (joint.designs or joint.targets or joint.notes):
            if name in apart:
                raise UsageError("Results across sessions are named ses-all, and so is a session. Rename that one.")
            samples[name] = joint
        elif joint and settings.test is None:
            apart[parts[0]].notes.append(PAIRED_HINT)

    tested = {":".join(factor.column for factor in own.factors) for each in samples.values() for own in each.designs}
    predicted = {own.factor.column for each in samples.values() for own in each.targets}
    for option, wanted, done in (("test", terms, tested), ("predict", targets, predicted)):
        for term in (term for term in wanted if term not in done):
            reasons = dict.fromkeys(
                note for each in samples.values() for note in each.notes if f" {option}ed: " in note
            )
            raise UsageError(f"--{option} {term} has no answer. {' '.join(reasons) or 'Nobody can be included.'}")
    return samples


def across_sessions(analysis: str) -> str:
    """The name for all sessions of an analysis's task and atlas."""
    entities = entities_of(f"{analysis}_summary")
    return stem_of({"ses": "all"} | without(entities, ["ses"]))


def _read_columns(
    settings: Settings, analyses: Mapping[str, Members], asked: set[str]
) -> tuple[dict[str, str], dict[tuple[str, str | None], dict[str, float | str]]]:
    """The name that the outputs give each column that was `asked` for, and each visit's values in the table."""
    known = {"group": "group", "mean_fd": "mean_fd"} | dict.fromkeys(SESSION_COLUMNS, "session")
    if all(column_name(name) in known for name in asked):
        return {name: known[column_name(name)] for name in asked}, {}
    table = Participants(settings, [*map(column_name, asked)])
    visits = {(label, runs[0].entities.get("ses")) for _, usable in analyses.values() for label, runs in usable.items()}
    rows = table.rows_of(visits)
    known = {
        name: name for name in [*table.columns, *table.sources, *(key for row in rows.values() for key in row)]
    } | known
    known |= {column: role for role, column in table.sources.items()} | {
        table.groups(rows)[0].column or "group": "group"
    }
    if absent := sorted(name for name in asked if column_name(name) not in known):
        raise UsageError(f"There is no column {absent[0]!r} to test or predict. {table.contents}")
    names = {name: known[column_name(name)] for name in asked}
    return names, table.covariates(rows, set(names.values()) - {"group", "session"})


def _sample(
    name: str, analyses: Sequence[Members], extra: Mapping[tuple[str, str | None], Mapping[str, float | str]]
) -> Sample | None:
    rows, runs, excluded = [], [], dict[str, str]()
    for cohort, usable in analyses:
        # A session that no control attended has no norms, but its people can still be tested.
        reasons = {label: why for label, why in cohort.reasons.items() if why != NO_CONTROLS or label not in usable}
        excluded |= {f"sub-{label}": why for label, why in reasons.items() if label not in cohort.unlisted}
        for label in (label for label in usable if label not in reasons):
            session = usable[label][0].entities.get("ses")
            own = {PERSON: f"sub-{label}", "session": session if len(analyses) > 1 else None}
            rows.append(
                {**extra.get((label, session), {}), **cohort.values[label], **own, "group": cohort.groups[label]}
            )
            runs.append(usable[label])
    if not rows:
        return None
    table = pd.DataFrame(rows).drop(columns=[*ACQUISITION, "acquisition"], errors="ignore")
    table = table.reindex(columns=dict.fromkeys([*table, "mean_fd", *(key for own in extra.values() for key in own)]))
    if "site" in table:
        table["site"] = table["site"].fillna("unknown")
    if differing := differences({str(row): acquisition(own) for row, own in enumerate(runs)})[0]:
        table["acquisition"] = [" with ".join(own[str(row)] for own in differing.values()) for row in table.index]
    first = analyses[0][0]
    covariates = [key for key in first.covariates if key in table and all(key in own.covariates for own, _ in analyses)]
    for column in table.columns.difference(["age", "mean_fd"]):
        # Two values, such as 0 and 1, make two groups.
        if table[column].nunique() == 2:
            table[column] = table[column].map(
                lambda value: f"{value:g}" if isinstance(value, float) else value, "ignore"
            )
    excluded = {person: why for person, why in excluded.items() if person not in set(table[PERSON])}
    return Sample(name, tidy(table, table), runs, covariates, excluded, first.control_label, len(analyses) > 1)


def _is_paired(joint: Sample, term: str) -> bool:
    columns = [name for name in term.split(":") if name != "group" and name in joint.table]
    return "session" in columns or any(not is_number(joint.table[name]) and joint.changes(name) for name in columns)


def _add_test(sample: Sample, term: str) -> None:
    table, covariates = sample.table, sample.adjusted_for
    if sample.spans_sessions:
        covariates = [*covariates, "session"]
        if "age" in table:
            # Growing older is part of what a session's effect means.
            table = table.assign(age=table.groupby(PERSON)["age"].transform("min"))
    table = table.reindex(columns=dict.fromkeys([*table, *term.split(":")]))
    designs, refusals = plan(table, term, covariates, sample.blocks, sample.references)
    sample.designs.extend(designs)
    sample.notes.extend(refusals)


def _add_prediction(sample: Sample, column: str) -> None:
    table = sample.table.reindex(columns=dict.fromkeys([*sample.table, column]))
    covariates = sample.adjusted_for + ["session"] * sample.spans_sessions
    try:
        contrasts = contrasts_of(table, column, sample.references)
    except UnanswerableError as error:
        sample.notes.append(f"{column} cannot be predicted: {error}.")
        return
    for (factor,) in contrasts:
        try:
            sample.targets.append(make_target(table, factor, covariates, sample.blocks))
        except UnanswerableError as error:
            sample.notes.append(f"{factor} cannot be predicted: {error}.")
