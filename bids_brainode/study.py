"""`load_study`: an OUTPUT's series, connectomes, scores and people, aligned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.connectivity.estimators import estimator_of
from bids_brainode.errors import InputError
from bids_brainode.io.derivatives import common_regions, pooled_connectome, pooled_mean_fd, read_run
from bids_brainode.io.names import entities_of, group_file
from bids_brainode.io.records import NOT_LISTED, Record, by_analysis, has_sessions, read_records, usable_by_person
from bids_brainode.io.tables import read_table
from bids_brainode.normative.covariates import ACQUISITION
from bids_brainode.timeseries import TimeSeries


@dataclass(frozen=True, eq=False)
class Study:
    """The people of one task, atlas and session. Everything is in the order of `people`, and is read when first used.

    Attributes
    ----------
    people : DataFrame
        By `participant_id`: the group and covariates that the group level used, if it has run, and the amount of data.
        Where people were scanned differently, `acquisition` says how.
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
    people: pd.DataFrame = field(repr=False)
    runs: Mapping[str, Sequence[Record]] = field(repr=False)
    kind: str = "pearson"

    @cached_property
    def regions(self) -> pd.DataFrame:
        return common_regions(self.output, [run for own in self.runs.values() for run in own])

    @cached_property
    def connectomes(self) -> Floats:
        """(people, regions, regions) correlations. A region that a person lacks is NaN."""
        return np.array([self.connectome(person) for person in self.people.index])

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The same as people x edges, with a column for each (`region`, `other_region`)."""
        upper, names = np.triu_indices(len(self.regions), 1), self.regions["region"].to_numpy()
        columns = pd.MultiIndex.from_arrays([names[side] for side in upper], names=["region", "other_region"])
        values = np.array([self.connectome(person)[upper] for person in self.people.index])
        return pd.DataFrame(values, self.people.index, columns)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The group level's row for each person, with `z` and `p`. NaN for someone who was not scored."""
        return self._group_table("participants").set_index("participant_id").reindex(self.people.index)

    def region_scores(self, column: str = "z") -> pd.DataFrame:
        """One column of the group level's region scores, as people x regions."""
        table = self._group_table("regions").set_index(["participant_id", "region"])
        if column not in table:
            raise InputError(f"The region scores have no column {column!r}. They have {', '.join(table)}.")
        return table[column].unstack().reindex(index=self.people.index, columns=self.regions["region"])

    def connectome(self, person: str, kind: str | None = None) -> Floats:
        """One person's runs, averaged in Fisher's z and weighted by the time kept."""
        estimator_of(kind or self.kind)
        return pooled_connectome(self.output, self._runs_of(person), kind or self.kind)

    def series(self, person: str, stage: str = "reconstructed") -> list[TimeSeries]:
        """One person's runs: `reconstructed` (filled and filtered), or `denoised`."""
        if stage not in ("reconstructed", "denoised"):
            raise InputError(f"The series are reconstructed or denoised, not {stage!r}.")
        return [read_run(self.output, run, stage) for run in self._runs_of(person)]

    def _runs_of(self, person: str) -> Sequence[Record]:
        if (label := str(person).removeprefix("sub-")) not in self.runs:
            raise InputError(f"{person} has no usable run in {self.name}.")
        return self.runs[label]

    def _group_table(self, kind: str) -> pd.DataFrame:
        if not (path := self.output / group_file(self.name, kind)).exists():
            raise InputError(f"{self.output} has no scores for {self.name}. Run the group level first.")
        return read_table(path)


def load_study(
    output: str | Path,
    *,
    task: str | None = None,
    atlas: str | None = None,
    session: str | None = None,
    kind: str = "pearson",
) -> Study:
    """Open the results in an OUTPUT folder.

    It takes everyone with a usable run, but for the people and runs that the last group level left out of all results.

    Parameters
    ----------
    output
        Where the participant level, and perhaps the group level, wrote.
    task, atlas, session
        Labels that choose one analysis, where the folder has several.
    kind
        The kind of connectome, as for `connectome`.

    Examples
    --------
    >>> from bids_brainode import load_study
    >>> study = load_study("demo/brainode")
    >>> study.connectomes.shape
    (36, 60, 60)
    >>> study.people["group"].value_counts().to_dict()
    {'control': 26, 'patient': 10}
    """
    estimator_of(kind)
    output, wanted = Path(output).expanduser().absolute(), {"task": task, "atlas": atlas, "ses": session}
    if not (records := read_records(output)):
        raise InputError(f"{output} has no results of the participant level.")
    analyses = by_analysis(records, name_sessions=has_sessions(records))
    chosen = {name: [run for run in own if _has_labels(run, wanted)] for name, own in analyses.items()}
    if len(names := [name for name, own in chosen.items() if own]) != 1:
        raise InputError(f"Give the task, atlas and session of one of the analyses in {output}: {', '.join(analyses)}.")
    (name,) = names
    usable, people = chosen[name], pd.DataFrame()
    if (output / group_file(name, "people")).exists():
        people, quality = (read_table(output / group_file(name, table)) for table in ("people", "qc"))
        people = people.set_index("participant_id")
        unlisted = people.index[people["reason"] == NOT_LISTED]
        left_out = set(quality.run[quality.status == "excluded"])
        usable = [run for run in usable if run.name not in left_out and f"sub-{run.label}" not in unlisted]
    if not (runs := usable_by_person(usable)):
        raise InputError(f"{output} has no usable run in {name}.")
    return Study(output, name, people_with_runs(people, runs), runs, kind)


def people_with_runs(people: pd.DataFrame, runs: Mapping[str, Sequence[Record]]) -> pd.DataFrame:
    """The rows of `people`, which is indexed by `participant_id`, for those who have `runs`."""
    table = people.reindex(pd.Index([f"sub-{label}" for label in runs], name="participant_id"))
    motion = pd.Series([pooled_mean_fd(own) for own in runs.values()], table.index, float)
    if len((scanned := table.filter(list(ACQUISITION))).columns):
        table["acquisition"] = [" with ".join(row.dropna()) or None for _, row in scanned.iterrows()]
    return table.assign(
        mean_fd=motion.fillna(table.get("mean_fd", np.nan)).astype(float),
        seconds_kept=[sum(run.quality.seconds_kept for run in own) for own in runs.values()],
    )


def _has_labels(run: Record, wanted: Mapping[str, str | None]) -> bool:
    own = entities_of(f"{run.name}_qc")
    return all(own.get(key) == str(label).removeprefix(f"{key}-") for key, label in wanted.items() if label)
