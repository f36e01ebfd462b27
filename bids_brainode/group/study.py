"""The `Study`: who is in one task, atlas and session, and their series, connectomes, measures and scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.group.table_columns import with_table_columns
from bids_brainode.measures.connectomes import connectome, estimator_of
from bids_brainode.measures.summaries import MeanConnectome
from bids_brainode.measures.table import GRAPH_MEASURES
from bids_brainode.normative.covariates import ACQUISITION, Person
from bids_brainode.outputs.derivatives import common_regions, pooled_connectome, pooled_mean_fd, read_run, read_runs
from bids_brainode.outputs.measures import pooled_measures
from bids_brainode.outputs.records import Record
from bids_brainode.outputs.summaries import GROUP, Summary, read_result
from bids_brainode.reasons import Cause, Reason
from bids_brainode.timeseries import TimeSeries

Covariates = dict[str, float | str]
FAMILY_ID = "family_id"


@dataclass(frozen=True, eq=False)
class Study:
    """The people of one task, atlas and session. Everything is in the order of `people`, and is read when first used.

    Attributes
    ----------
    people : DataFrame
        By `participant_id`: the group and covariates that the group level used, if it has run, the amount of data,
        and the other columns of the participants table. Where people were scanned differently, `acquisition` says how.
    regions : DataFrame
        `region`, `coverage`, `network`, `hemisphere`, `x`, `y` and `z`.
    kind
        The kind of `connectomes`.

    Examples
    --------
    >>> from bids_brainode import load_study
    >>> load_study("demo/brainode").region_scores("z").shape
    (36, 60)
    """

    output: Path
    name: str
    # The mappings are by participant label. `runs` are the usable ones, and `records` are all, usable or not.
    runs: Mapping[str, Sequence[Record]] = field(repr=False)
    records: Sequence[Record] = field(default=(), repr=False)
    groups: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Everyone has an entry here, whether or not they take part.
    values: Mapping[str, Covariates] = field(default_factory=dict, repr=False)
    # Why a person is left out: of the scores, or in a sample that is built for tests, of those.
    reasons: Mapping[str, Reason] = field(default_factory=dict, repr=False)
    # Only those with a relative in the participants table have one.
    families: Mapping[str, str] = field(default_factory=dict, repr=False)
    covariates: list[str] = field(default_factory=list, repr=False)
    control_label: str | None = field(default=None, repr=False)
    # The parts of the acquisition in which the scored people differ.
    differing: list[str] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    kind: str = "pearson"
    summary: Summary | None = field(default=None, repr=False)
    participants_file: Path | None = field(default=None, repr=False)

    @cached_property
    def people(self) -> pd.DataFrame:
        known = read_result(self.output, self.summary, "people") if self.summary else self.as_table()
        names = pd.Index([f"sub-{label}" for label in self.runs], name="participant_id")
        table = known.set_index("participant_id").reindex(names)
        scanned = table.filter(list(ACQUISITION))
        if len(scanned.columns):
            table["acquisition"] = [acquisition_label(parts) or None for _, parts in scanned.iterrows()]
        motion = pd.Series([pooled_mean_fd(runs) for runs in self.runs.values()], names, float)
        table["mean_fd"] = motion.fillna(table.get("mean_fd", np.nan)).astype(float)
        table["seconds_kept"] = [sum(run.quality.seconds_kept for run in runs) for runs in self.runs.values()]
        return with_table_columns(table, self.runs, self.output, self.summary, self.participants_file)

    @cached_property
    def regions(self) -> pd.DataFrame:
        return common_regions(self.output, self.all_runs)

    @cached_property
    def connectomes(self) -> Floats:
        """(people, regions, regions) correlations. A region that a person lacks is NaN."""
        return np.array([self.connectome(person) for person in self.people.index])

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The same as people x edges, with a column for each (`region`, `other_region`)."""
        upper = np.triu_indices(len(self.regions), 1)
        names = self.regions["region"].to_numpy()
        columns = pd.MultiIndex.from_arrays([names[side] for side in upper], names=["region", "other_region"])
        values = np.array([self.connectome(person)[upper] for person in self.people.index])
        return pd.DataFrame(values, self.people.index, columns)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The group level's row for each person, with `z` and `p`. NaN for someone who was not scored."""
        return self._group_table("participants").set_index("participant_id").reindex(self.people.index)

    def region_scores(self, column: str = "z") -> pd.DataFrame:
        """Read one column of the group level's region scores, as people x regions."""
        table = self._group_table("regions").set_index(["participant_id", "region"])
        if column not in table:
            raise InputError(f"The region scores have no column {column!r}. They have {', '.join(table)}.")
        return table[column].unstack().reindex(index=self.people.index, columns=self.regions["region"])

    def connectome(self, person: str, kind: str | None = None) -> Floats:
        """Average one person's runs in Fisher's z, weighted by the time kept.

        Partial correlations regress out only the regions that everyone has, so that people can be compared.
        """
        kind = kind or self.kind
        estimator_of(kind)
        return visit_connectome(self.output, self.regions, kind, self._runs_of(person))

    def measure(self, name: str) -> pd.DataFrame | pd.Series:
        """Read a regional measure as people x regions, or a graph measure as a value for each person.

        A person's runs are averaged, weighted by the time kept. What could not be measured is NaN.

        Examples
        --------
        >>> from bids_brainode import load_study
        >>> load_study("demo/brainode").measure("falff").shape
        (36, 60)
        """
        values = np.array([pooled_measures(self.output, runs, [name])[name] for runs in self.runs.values()])
        if name in GRAPH_MEASURES:
            return pd.Series(values[:, 0], self.people.index, name=name)
        return pd.DataFrame(values, self.people.index, pd.Index(self.regions["region"]))

    def series(self, person: str, stage: str = "reconstructed") -> list[TimeSeries]:
        """Read one person's runs: `reconstructed` (filled and filtered), or `denoised`."""
        if stage not in ("reconstructed", "denoised"):
            raise InputError(f"The series are reconstructed or denoised, not {stage!r}.")
        if stage == "reconstructed":
            return read_runs(self.output, self._runs_of(person))
        return [read_run(self.output, run, stage) for run in self._runs_of(person)]

    @property
    def all_runs(self) -> list[Record]:
        """Everyone's usable runs."""
        return [run for runs in self.runs.values() for run in runs]

    @property
    def scored(self) -> list[str]:
        """The labels of those who can be scored."""
        return [label for label in self.values if label not in self.reasons]

    @property
    def testable(self) -> list[str]:
        """The labels of those with runs who are not left out. In a sample for tests, the norms leave nobody out."""
        return [label for label in self.runs if label not in self.reasons]

    @property
    def controls(self) -> list[str]:
        """The labels of those who make up the norm."""
        return [label for label in self.scored if self.control_label in (None, self.groups[label])]

    @property
    def control_families(self) -> set[str]:
        """The controls' families."""
        return {self.family_of(label) for label in self.controls}

    def left_out(self, cause: Cause) -> list[str]:
        """List the labels of those who are left out for this `cause`."""
        return [label for label, reason in self.reasons.items() if reason.cause == cause]

    def family_of(self, label: str) -> str:
        """Name a person's family. Someone with no relative is a family of one."""
        return f"family {self.families[label]}" if label in self.families else f"sub-{label}"

    def acquisition_of(self, label: str) -> str:
        """Say how a scored person was scanned, such as `acq-mb8`. It is empty if they were all scanned alike."""
        return acquisition_label(self.values[label][name] for name in self.differing)

    def person(self, label: str) -> Person:
        """Describe a scored person for the norms."""
        values = self.values[label]
        return Person(
            f"sub-{label}",
            self.groups[label],
            {name: values[name] for name in self.covariates},
            partial(read_runs, self.output, self.runs[label]),
            str(values["site"]) if "site" in values else None,
            acquisition=self.acquisition_of(label),
            family=self.families.get(label),
            scanned={name: str(values[name]) for name in ACQUISITION},
        )

    def as_table(self) -> pd.DataFrame:
        """Tabulate everyone, with their group, their covariates and why they are left out, as `*_people.tsv` does."""
        columns = list(dict.fromkeys([*self.covariates, "site", "mean_fd", *self.differing]))
        rows = []
        for label, values in self.values.items():
            reason = self.reasons.get(label)
            rows.append(
                {"participant_id": f"sub-{label}", "group": self.groups.get(label)}
                | {name: values.get(name) for name in columns}
                | {"included": int(reason is None), "reason": reason.sentence if reason else None}
            )
        if not rows:
            return pd.DataFrame(columns=["participant_id"])
        table = pd.DataFrame(rows)
        for name in table.select_dtypes(float):
            # Tables round to eight digits, which could make one code of two.
            if (table[name].dropna() % 1 == 0).all() and table[name].abs().max() < 2**53:
                table[name] = table[name].astype("Int64")
        if self.families and FAMILY_ID not in table:
            table.insert(2, FAMILY_ID, [self.families.get(label) for label in self.values])
        return table

    def _runs_of(self, person: str) -> Sequence[Record]:
        if (label := str(person).removeprefix("sub-")) not in self.runs:
            raise InputError(f"{person} has no usable run in {self.name}.")
        return self.runs[label]

    def _group_table(self, kind: str) -> pd.DataFrame:
        if self.summary and self.summary.folder != GROUP.name:
            raise InputError("A named analysis scores nobody. For the scores, load the study without `analysis`.")
        if not (self.summary and self.summary.has(kind)):
            raise InputError(f"{self.output} has no scores for {self.name}. Run the group level first.")
        return read_result(self.output, self.summary, kind)


def acquisition_label(parts: Iterable[object]) -> str:
    """Name one way of scanning by its parts, as in `acq-mb8 with dir-AP`. A part that is unknown is left out."""
    return " with ".join(str(part) for part in parts if pd.notna(part))


def visit_connectome(output: Path, regions: pd.DataFrame, kind: str, runs: Sequence[Record]) -> Floats:
    """Pool one person's `runs` into a connectome that can be compared with those of the others in their study.

    A partial correlation depends on what is regressed out, so that is only the `regions` that everyone has.
    """
    if kind != "partial":
        return pooled_connectome(output, runs, kind)
    shared = list(regions["region"][regions["coverage"] == 1])
    mean = MeanConnectome(len(regions), len(regions))
    for run in runs:
        mean.add(connectome(read_run(output, run), "partial", given=shared).to_numpy(), run.quality.seconds_kept)
    return mean.result()
