"""What is made of all of one person's runs: pooled results and the report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.entities import Entities
from bids_brainode.io.files import read_json
from bids_brainode.io.names import own_uri, run_file
from bids_brainode.io.records import (
    Record,
    by_analysis,
    read_records,
    reconstruction_note,
    record_paths,
    usable_by_person,
)
from bids_brainode.io.scores import person_scores
from bids_brainode.io.sidecars import sidecar
from bids_brainode.io.stored import common_regions, pooled_connectome
from bids_brainode.io.tables import write_connectome, write_table
from bids_brainode.settings import Settings
from bids_brainode.workflows.messages import explain, logger
from bids_brainode.workflows.tasks import Norms

POOLED_ENTITIES = ("sub", "ses", "task", "space", "cohort", "res", "den")


@dataclass(frozen=True)
class PersonTask:
    """`norms` is by the name of a run's record."""

    settings: Settings
    label: str
    norms: dict[str, Norms]


def finish_person(task: PersonTask) -> str | None:
    """Return what went wrong, if anything did."""
    output, seen = task.settings.output_dir, None
    try:
        # Another job may finish other runs of this person meanwhile, and its results must not be written over.
        while (records := read_records(output, task.label)) != seen:
            _pool(task, records)
            if task.settings.reports and records:
                _report(output, task.label, force=seen is not None)
            seen = records
    except Exception as error:
        return explain(error)
    return None


def _pool(task: PersonTask, records: Sequence[Record]) -> None:
    output, current = task.settings.output_dir, set()
    for members in by_analysis(records, name_sessions=True).values():
        notes = [note] if (note := reconstruction_note(members)) else []
        for note in notes:
            logger.warning(note)
        for runs in usable_by_person(members).values():
            entities, atlas = _shared_entities(runs), runs[0].atlas
            connectome, scores = (
                output / run_file(entities, atlas, f"pooled_{kind}") for kind in ("connectome", "regions")
            )
            described = sidecar("pooled_connectome", [own_uri(run.file("connectome")) for run in runs], Notes=notes)
            write_connectome(
                connectome, pooled_connectome(output, runs), list(common_regions(output, runs)["region"]), described
            )
            current.add(connectome)
            if _pool_scores(task, runs, scores):
                current.add(scores)
    for path in (output / f"sub-{task.label}").rglob("*_desc-pooled_*.tsv"):
        if path not in current and path.name.endswith(("_relmat.tsv", "_scores.tsv")):
            path.unlink(missing_ok=True)
            path.with_suffix(".json").unlink(missing_ok=True)


def _pool_scores(task: PersonTask, runs: Sequence[Record], path: Path) -> bool:
    """Score the pooled runs if this job has a reference for them. Return whether `path` is up to date."""
    keys = [run.key for run in runs]
    norms = next((task.norms[run.name] for run in runs if run.name in task.norms), None)
    if norms is None:
        with suppress(InputError):
            return bool(read_json(path.with_suffix(".json"))["RunKeys"] == keys)
        return False
    from bids_brainode.workflows.score import against_reference

    scores = against_reference(task.settings.output_dir, runs, norms)
    sources = [own_uri(run.file("reconstructed")) for run in runs]
    particulars = {
        "Calibrated": True,
        "Reference": norms.checksum,
        "RunKeys": keys,
        **person_scores(scores.z, scores.p),
    }
    write_table(path, scores.regions, sidecar("pooled_regions", sources, scores.regions, **particulars))
    return True


def _shared_entities(runs: Sequence[Record]) -> Entities:
    own = runs[0].entities.items()
    return {
        key: value
        for key, value in own
        if key in POOLED_ENTITIES and all(run.entities.get(key) == value for run in runs)
    }


def _report(output: Path, label: str, *, force: bool) -> None:
    report = output / f"sub-{label}.html"
    newest = max(path.stat().st_mtime_ns for path in record_paths(output, label))
    whole = report.exists() and report.read_bytes().rstrip().endswith(b"</html>")
    if whole and report.stat().st_mtime_ns > newest and not force:
        return
    from bids_brainode.reports.participant import write_participant_report

    write_participant_report(output, label)
