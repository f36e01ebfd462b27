"""What the reader of a group analysis must be told about who and what is in it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bids_brainode.io.dataset import Dataset
from bids_brainode.io.entities import stem_of
from bids_brainode.io.records import Record, reconstruction_note
from bids_brainode.normative.study import FEWEST_CONTROLS
from bids_brainode.settings import Settings
from bids_brainode.workflows.cohort import NO_RESULTS, Cohort
from bids_brainode.workflows.origins import name_people, revised_companions, some_of, unprocessed

AGAIN = "Run the participant level on them again."


def unprocessed_notes(settings: Settings, dataset: Dataset, records: Sequence[Record]) -> list[str]:
    wanted = {"sub": settings.participant_label, "ses": settings.session_label, "task": settings.task_id}
    names = [
        stem_of(scan)
        for scan in unprocessed(dataset, records)
        if all(scan.get(key) in values for key, values in wanted.items() if values)
    ]
    return [f"These runs of INPUT were never processed, and are in no result: {some_of(names)}."] * bool(names)


def input_notes(dataset: Dataset, records: Sequence[Record], inputs: Mapping[str, str]) -> list[str]:
    """How one analysis's runs stand to INPUT. `inputs` is from `review_input`."""
    states: dict[str | None, list[Record]] = defaultdict(list)
    for run in records:
        states[inputs.get(run.name)].append(run)
    notes = []
    if changed := states["changed"]:
        notes.append(f"INPUT now has other data for runs of {name_people(changed)}, which are left out. {AGAIN}")
    if revised := [run for run in states["same"] if revised_companions(dataset, run)]:
        notes.append(f"Confounds or sidecars of {name_people(revised)} have changed since they were used. {AGAIN}")
    if absent := states["absent"]:
        notes.append(
            f"INPUT no longer has runs of {name_people(absent)}. Their results are used: to withdraw a person, delete "
            "their row in the participants table."
        )
    if failed := [run.name for run in records if run.status == "failed"]:
        notes.append(f"These runs failed at the participant level, and are in no result: {some_of(failed)}.")
    # Version 0.1.0 asked --min-time of each run, and so does a job that is given only one.
    seconds: dict[str, float] = defaultdict(float)
    short = [run for run in records if "--min-time" in str(run.reason)]
    for run in (*short, *(run for run in records if run.status == "usable")):
        seconds[run.label] += run.quality["seconds_kept"]
    if enough := [run for run in short if seconds[run.label] >= run.settings["min_time"]]:
        notes.append(f"Runs of {name_people(enough)} were too short alone, but reach --min-time together. {AGAIN}")
    return [*notes, *filter(None, [reconstruction_note(records)])]


def sample_notes(name: str, usable: Mapping[str, list[Record]], cohort: Cohort) -> list[str]:
    runs, notes = [run for own in usable.values() for run in own], []
    if unlisted := [f"sub-{label}" for label in sorted(cohort.unlisted)]:
        notes.append(f"Not in the participants table, and so in no result: {some_of(unlisted)}.")
    if unscored := [f"sub-{label} ({reason})" for label, reason in cohort.reasons.items() if label in usable]:
        notes.append(f"Not scored, although they have usable runs: {some_of(unscored)}.")
    if absent := [f"sub-{label}" for label, reason in cohort.reasons.items() if reason == NO_RESULTS]:
        notes.append(f"In the participants table, but with no results here: {some_of(absent)}.")
    people = cohort.as_table()
    sites = people.groupby("site")["included"].agg(["size", "sum"])
    if cohort.scored and (lost := [f"{site} ({size})" for site, size in sites["size"][sites["sum"] == 0].items()]):
        notes.append(f"These whole sites are lost, as none of their people can be included: {some_of(lost)}.")
    if len({run.quality["prefiltered"] for run in runs}) > 1:
        notes.append("Only some runs arrived low-passed, so their pass bands may differ: see the QC table.")
    if len(sessions := {run.entities.get("ses") for run in runs}) > 1:
        notes.append(f"Nobody has more than one session, so the {len(sessions)} session labels are analysed together.")
    if name.startswith("ses-") and 0 < len(usable) < FEWEST_CONTROLS:
        notes.append(
            "Sessions are analysed apart, and few people have this one. To compare people whose session labels "
            "differ, process one session of each into a new OUTPUT."
        )
    if len(versions := sorted({run.software_version for run in runs})) > 1:
        notes.append(f"The runs were made by different versions of bids-brainode: {', '.join(versions)}.")
    return notes + ["No run is usable."] * (not usable)
