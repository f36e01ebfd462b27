"""One run from start to end: skipped if it is finished, else computed apart and then published."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bids_brainode import __version__
from bids_brainode.errors import InputError, without_folders
from bids_brainode.io.companions import input_files
from bids_brainode.io.entities import entities_of
from bids_brainode.io.files import checksum, fingerprint
from bids_brainode.io.folder import SETTINGS_FILE, check_claim, publish, staged_files
from bids_brainode.io.records import DamagedRecordError, Record, read_record, read_records, signature, write_record
from bids_brainode.workflows.messages import explain, logger
from bids_brainode.workflows.origins import check_earlier_runs, is_of_another_dataset
from bids_brainode.workflows.tasks import Draft, RunTask


@dataclass(frozen=True)
class Outcome:
    """`made` and `reused` hold a record per atlas. A run with an `error` has failed."""

    made: list[Record] = field(default_factory=list)
    reused: list[Record] = field(default_factory=list)
    error: str | None = None


def process_run(task: RunTask) -> Outcome:
    try:
        return _process(task)
    except Exception as error:
        return record_failure(task, explain(error))


def record_failure(task: RunTask, message: str) -> Outcome:
    """Mark the run as failed. Earlier results keep their record unless they are known to be of other input."""
    settings, output = task.settings, task.settings.output_dir
    atlases = [atlas.path.parent for atlas in task.atlases.values() if atlas.path]
    folders = [settings.input_dir, output, settings.work_dir, settings.models, settings.reference, *atlases]
    reason = without_folders(message, *folders, settings.participants_file)
    try:
        planned = _plan(task)
    except InputError:
        planned = [task.blank_record(label) for label in task.run.data]
    for record in planned:
        try:
            earlier = _earlier(output, record)
            if earlier is None or earlier.status == "failed" or _is_outdated(earlier, record):
                files = earlier.files if earlier else []
                write_record(output, replace(record, status="failed", reason=reason, key=None, files=files))
        except (OSError, InputError) as error:
            logger.debug("The failure of %s could not be recorded: %s", record.name, error)
    return Outcome(error=message)


def _process(task: RunTask) -> Outcome:
    output, planned = task.settings.output_dir, _plan(task)
    check_earlier_runs(output, planned)
    reused, wanted = [], []
    for record in planned:
        earlier = _earlier(output, record)
        if earlier and _is_finished(output, earlier, record):
            reused.append(earlier)
            continue
        if earlier and earlier.status == "usable" and _is_outdated(earlier, record):
            logger.warning("The input of %s has changed, so its results are replaced.", record.name)
        wanted.append(record)
    if not wanted:
        return Outcome(reused=reused)
    from bids_brainode.workflows.graph import run_workflow

    task = replace(
        task, atlases={label: atlas for label, atlas in task.atlases.items() if label in {r.atlas for r in wanted}}
    )
    with TemporaryDirectory(dir=task.context.work) as folder:
        draft = run_workflow(Draft(task, Path(folder) / "stage", tuple(wanted)), Path(folder))
        # Two jobs with different settings can both have found the folder empty.
        check_claim(output, SETTINGS_FILE, task.context.made_with)
        return Outcome([_publish(draft.stage, output, record) for record in draft.records], reused)


def _plan(task: RunTask) -> list[Record]:
    """A record per atlas, with a key that changes with anything that the results depend on."""
    if task.run.problem:
        raise InputError(task.run.problem)
    root = task.context.dataset.root
    inputs = {path.relative_to(root).as_posix(): checksum(path) for path in input_files(root, task.run)}
    records = []
    for label in task.run.data:
        record, norms = task.blank_record(label), task.norms.get(label)
        key = fingerprint([__version__, inputs, record.settings, record.atlas_checksum])
        reference_key = fingerprint([norms.checksum, norms.covariates]) if norms else None
        record = replace(record, input_checksums=inputs, input_signature=signature(task.run.data[label]))
        records.append(replace(record, key=key, reference_key=reference_key))
    return records


def _earlier(output: Path, record: Record) -> Record | None:
    path = output / record.file("record")
    with suppress(DamagedRecordError):
        return read_record(path)
    return None


def _is_finished(output: Path, earlier: Record, planned: Record) -> bool:
    """A job with no reference leaves the calibrated scores of an earlier one in place."""
    alike = earlier.key == planned.key and planned.reference_key in (None, earlier.reference_key)
    # Whether a short run is enough depends on the person's other runs.
    if not alike or "--min-time" in str(earlier.reason):
        return False
    # The files that a run's atlases share are as the last of them wrote them.
    records = read_records(output, earlier.label, skip_damaged=True)
    written = {entry for record in records for entry in record.checksums.items()}
    return all((output / name).is_file() and (name, checksum(output / name)) in written for name in earlier.files)


def _is_outdated(earlier: Record, planned: Record) -> bool:
    changed = planned.key is not None and earlier.input_checksums != planned.input_checksums
    return changed and not is_of_another_dataset(earlier, planned)


def _publish(stage: Path, output: Path, record: Record) -> Record:
    files = [name for name in staged_files(stage) if entities_of(name).get("atlas", record.atlas) == record.atlas]
    record = replace(record, files=files, checksums={name: checksum(stage / name) for name in files})
    earlier = _earlier(output, record)
    if earlier and (earlier.key, earlier.reference_key) != (record.key, record.reference_key):
        # While old and new files lie side by side, no record may vouch for them.
        both = sorted({*earlier.files, *files})
        write_record(output, replace(record, status="failed", reason="The job was interrupted.", key=None, files=both))
    publish(stage, output, files, earlier.files if earlier else [])
    write_record(output, record)
    return record
