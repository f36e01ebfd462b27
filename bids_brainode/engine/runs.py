"""A run in a worker: it is skipped if it is finished, else computed apart and published, or marked as failed."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bids_brainode.atomic import as_scratch
from bids_brainode.engine.cache import copy_keys, earlier_record, is_finished, is_outdated, with_keys
from bids_brainode.engine.maps import publish_maps, unfinished_maps, with_reho
from bids_brainode.engine.publishing import publish
from bids_brainode.engine.tasks import RunTask
from bids_brainode.errors import InputError, without_folders
from bids_brainode.files import checksum
from bids_brainode.messages import explain, logger
from bids_brainode.outputs.folder import SETTINGS_FILE, check_claim
from bids_brainode.outputs.input_changes import check_earlier_runs
from bids_brainode.outputs.records import (
    Record,
    record_paths,
    write_record,
)
from bids_brainode.settings import MODELS


class Computed(NamedTuple):
    """A run's finished record for each atlas, and the files that were written, by name."""

    records: list[Record]
    files: dict[str, Path]


# Takes the records that are wanted, and an empty folder to work in.
Compute = Callable[[RunTask, list[Record], Path], Computed]


@dataclass(frozen=True)
class Outcome:
    """What became of a run. `made` and `reused` hold a record per atlas, and one with an `error` has failed.

    `map_files` are the files that were written for voxel maps, from OUTPUT.
    """

    made: list[Record] = field(default_factory=list)
    reused: list[Record] = field(default_factory=list)
    error: str | None = None
    map_files: list[str] = field(default_factory=list)


def process_run(compute: Compute, task: RunTask) -> Outcome:
    """Bring a run's results in OUTPUT up to date. An error becomes part of the outcome."""
    try:
        return _process(compute, task)
    except Exception as error:
        return record_failure(task, explain(error))


def record_failure(task: RunTask, message: str) -> Outcome:
    """Mark the run as failed. Earlier results keep their record unless they are known to be of other input."""
    settings = task.settings
    output = settings.output_dir
    atlases = [atlas.path.parent for atlas in task.atlases.values() if atlas.path]
    folders = [settings.input_dir, output, settings.work_dir, settings.models, settings.reference, *atlases]
    folders += [mask.path.parent for mask in task.masks]
    reason = without_folders(message, *folders, settings.participants_file)
    planned = task.blank_records()
    with suppress(InputError):
        planned = with_keys(task)
    for record in planned:
        try:
            earlier = earlier_record(output, record)
            if earlier is None or earlier.status == "failed" or is_outdated(earlier, record):
                files = earlier.files if earlier else []
                write_record(output, replace(record.failed(reason), files=files))
        except (OSError, InputError) as error:
            logger.debug("The failure of %s could not be recorded: %s", record.name, error)
    return Outcome(error=message)


def _process(compute: Compute, task: RunTask) -> Outcome:
    output = task.settings.output_dir
    if task.context.has_spare_core and not task.run.problem and not record_paths(output, task.label):
        # With no earlier results to compare them with, the input's checksums can be taken while the run is computed.
        with ThreadPoolExecutor(1, initializer=_give_way) as reader:
            return _make(compute, task, task.blank_records(), reader.submit(with_keys, task).result)
    planned = with_keys(task)
    check_earlier_runs(output, planned)
    reused = []
    wanted = []
    for record in planned:
        earlier = earlier_record(output, record)
        # A job that adds maps leaves alone what an earlier release made of the same input.
        if earlier and is_finished(output, earlier, record, of_any_release=bool(task.maps)):
            reused.append(earlier)
            continue
        if earlier and earlier.status == "usable" and is_outdated(earlier, record):
            logger.warning("The input of %s has changed, so its results are replaced.", record.name)
        wanted.append(record)
    usable = [record for record in reused if record.status == "usable"]
    task = replace(task, maps=unfinished_maps(task, planned[0]))
    if wanted or (task.maps and usable):
        return _make(compute, task, wanted, lambda: wanted, reused)
    return _with_reho(task, Outcome(reused=reused))


def _give_way() -> None:
    """Lower this thread's priority, so that it takes no time from the imports or from inflating the image."""
    # Elsewhere, the whole process would lose priority.
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(10)


def _with_reho(task: RunTask, outcome: Outcome) -> Outcome:
    """Give the regional measures the means of the run's ReHo map, where they lack them."""
    made = [with_reho(task, record) for record in outcome.made]
    reused = [with_reho(task, record) for record in outcome.reused]
    before = {entry for record in outcome.reused for entry in record.checksums.items()}
    changed = [name for record in reused for name, digest in record.checksums.items() if (name, digest) not in before]
    return replace(outcome, made=made, reused=reused, map_files=[*outcome.map_files, *changed])


def _make(
    compute: Compute,
    task: RunTask,
    records: list[Record],
    planned: Callable[[], list[Record]],
    reused: Sequence[Record] = (),
) -> Outcome:
    """Compute and publish the `records` and the task's maps. `planned` gives the same records with their keys."""
    with TemporaryDirectory(dir=task.context.work) as folder:
        try:
            with as_scratch():
                computed = compute(task, records, Path(folder))
        finally:
            # If an input cannot be read at all, this error names the cause best.
            keyed = planned()
        # Two jobs with different settings can both have found the folder empty.
        check_claim(task.settings.output_dir, SETTINGS_FILE, task.context.made_with)
        for model in MODELS:
            if checksum(weights := task.settings.weights(model)) != task.context.made_with[f"{model}_weights"]:
                raise InputError(f"{weights} changed while this job ran. Run it again.")
        made = [
            publish(task, record, computed.files, Path(folder)) for record in map(copy_keys, computed.records, keyed)
        ]
        usable = [record for record in (*made, *reused) if record.status == "usable"]
        map_files = publish_maps(task, usable[0], computed.files, Path(folder)) if task.maps and usable else []
    return _with_reho(task, Outcome(made, list(reused), map_files=map_files))
