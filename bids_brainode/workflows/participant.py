"""The participant level: every selected run over a pool of workers, then each person's pooled results and report."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bids_brainode.engine.pool import Lost, Pool, Worker
from bids_brainode.engine.runs import Computed, Outcome, process_run, record_failure
from bids_brainode.engine.scratch import settle_in, work_folder
from bids_brainode.engine.tasks import Context, RunTask
from bids_brainode.errors import UsageError
from bids_brainode.files import checksum
from bids_brainode.inputs.bids.names import stem_of
from bids_brainode.inputs.bids.runs import Run
from bids_brainode.messages import logger, progress_of, start_logging
from bids_brainode.outputs.atlas_descriptions import describe_atlases
from bids_brainode.outputs.folder import (
    CIFTI_MAPS_NOT_YET_BIDS,
    MAPS_NOT_YET_BIDS,
    SETTINGS_FILE,
    check_destination,
    claim,
    describe_dataset,
    link_to,
    write_bidsignore,
)
from bids_brainode.outputs.input_changes import check_same_study
from bids_brainode.outputs.maps import write_maps_citation
from bids_brainode.outputs.methods import read_citation, write_citation
from bids_brainode.outputs.provenance import Job, write_provenance
from bids_brainode.outputs.records import (
    Record,
    record_paths,
)
from bids_brainode.outputs.statmaps import keep_atlas
from bids_brainode.settings import MODELS, Settings
from bids_brainode.workflows.options import MODEL_MODULES, check_models, check_reconstruction
from bids_brainode.workflows.people import Devices, PersonTask, finish_person, pooled_files
from bids_brainode.workflows.selection import Selection, lesion_masks, select, voxel_maps
from bids_brainode.workflows.tasks import result_settings

# What a worker imports before it is given a task. None of these may load matplotlib, which would write to HOME.
WORKER_MODULES = ("bids_brainode.workflows.participant", "bids_brainode.workflows.processing")


def run_participant_level(settings: Settings, job: Job, ready: Sequence[Worker] = ()) -> int:
    """Process every selected run, and return 1 if any failed, or else 0. The `ready` workers were started ahead."""
    check_reconstruction(settings)
    workers = _workers(settings)
    weights = _weights(settings)
    check_destination(settings)
    selection = select(settings)
    settings = selection.settings
    output = settings.output_dir
    made_with = result_settings(settings, weights, from_series=selection.from_series, unrecorded=selection.unrecorded)
    with work_folder(settings) as work:
        context = Context(settings, selection.dataset, made_with, work, min(workers, len(selection.runs)))
        tasks = _tasks(selection, context)
        start_logging(settings.verbose, job.log(output))
        write_provenance(job, settings, weights)
        prepare = partial(_prepare_worker, settings.verbose, job.log(output), work)
        preload = _shared_imports(context, tasks)
        if preload:
            # These would repeat the fork server's imports.
            for worker in ready:
                worker.close()
            ready = ()
        with Pool(context.workers, prepare, ready, preload) as pool:
            outcomes, failures = _process(pool, tasks)
            unfinished, pooled_on = _finish(pool, tasks, outcomes)
            failures |= unfinished
    made = [record for outcome in outcomes for record in outcome.made]
    records = [*made, *(record for outcome in outcomes for record in outcome.reused)]
    # A job that started at the same moment may have written over this one's link to its input.
    describe_dataset(output, selection.dataset)
    if paragraphs := {record.methods for record in records if record.status == "usable"}:
        citation = output / "logs" / "CITATION.md"
        write_citation(citation, [*paragraphs, *read_citation(citation)])
    write_maps_citation(output, is_wanted=any(task.maps for task in tasks))
    mapped = [record for outcome in outcomes if outcome.map_files for record in outcome.reused]
    link = link_to(selection.dataset)
    code = 1 if failures else 0
    used = {
        f"bids:{link}:{name}": digest for record in (*made, *mapped) for name, digest in record.input_checksums.items()
    }
    used |= {seed.mask.as_uri(): seed.checksum for task in tasks for seed in task.maps.seeds if seed.mask}
    used |= {atlas.path.as_uri(): checksum(atlas.path) for atlas in selection.atlases.values() if atlas.path}
    used |= {
        (norms.folder / "reference.json").as_uri(): norms.checksum for task in tasks for norms in task.norms.values()
    }
    generated = {name for record in made for name in record.files}
    generated |= {name for outcome in outcomes for name in outcome.map_files}
    for label in {record.label for record in made}:
        generated |= {path.relative_to(output).as_posix() for path in pooled_files(output, label)}
    write_provenance(
        job,
        settings,
        weights,
        devices=[*(record.devices for record in made), *pooled_on],
        used=used,
        generated=generated,
        exit_code=code,
    )
    _summarise(outcomes, failures, output)
    return code


def _shared_imports(context: Context, tasks: Sequence[RunTask]) -> tuple[str, ...]:
    """List what a fork server should import once for all workers. It is empty where that would save no time."""
    # With a core to spare, a worker imports while it reads its first image.
    if context.workers == 1 or context.has_spare_core:
        return ()
    # Runs that are finished need no model.
    if all(record_paths(context.settings.output_dir, task.label) for task in tasks):
        return ()
    return (*WORKER_MODULES, *MODEL_MODULES)


def _workers(settings: Settings) -> int:
    """Count the workers. Only `--device cuda` puts the card before the cores: with `auto`, each looks for itself."""
    if settings.device != "cuda":
        return settings.nprocs
    # In a process that ends, because a card in exclusive mode would stay with this one.
    with Pool(1, partial(start_logging, settings.verbose)) as pool:
        ((_, room),) = pool.map(_room_on_card, [settings.device])
    if not isinstance(room, int):
        raise room if isinstance(room, UsageError) else UsageError(f"--device cuda cannot be used: {room}")
    return min(settings.nprocs, room)


def _room_on_card(request: str) -> int | UsageError:
    from bids_brainode.learning.devices import choose_device, workers_that_fit

    try:
        choose_device(request)
    except UsageError as error:
        return error
    return workers_that_fit()


def _weights(settings: Settings) -> dict[str, str]:
    """Give each model's checksum. A user's weights are opened too, so that bad ones stop the job before any run."""
    for model in check_models(settings):
        logger.info("Using %s.", settings.weights(model))
    return {model: checksum(settings.weights(model)) for model in MODELS}


def _tasks(selection: Selection, context: Context) -> list[RunTask]:
    """Make a task of each run, and claim OUTPUT for them. Nothing is written until every check has passed."""
    settings = selection.settings
    output = settings.output_dir
    atlases = selection.atlases
    masks = lesion_masks(selection)
    maps = voxel_maps(selection)
    visits: dict[tuple[str | None, ...], tuple[Run, ...]] = defaultdict(tuple)
    for run in selection.runs:
        visits[tuple(map(run.entities.get, ("sub", "ses", "task")))] += (run,)
    tasks = []
    for visit in visits.values():
        for run in visit:
            run_atlases = {label: atlases[label] for label in run.data if label in atlases}
            task = RunTask(context, run, run_atlases, visit=visit, masks=masks.get(run.entities["sub"], ()))
            tasks.append(replace(task, maps=maps.for_atlases(run_atlases)))
    if not settings.same_study:
        check_same_study(output, selection.dataset)
    if settings.reference:
        from bids_brainode.workflows.references import with_norms

        tasks = with_norms(tasks, settings.reference)
    claim(output, SETTINGS_FILE, context.made_with)
    for label in {label for run in selection.runs for label in run.data}:
        identity = {f"checksum_of_atlas_{label}": atlases[label].checksum if label in atlases else None}
        claim(output, SETTINGS_FILE.with_name(f"atlas-{label}.json"), identity, label)
        keep_atlas(output, label, atlases.get(label))
    describe_atlases(
        output, selection.dataset, {label: atlases.get(label) for run in selection.runs for label in run.data}
    )
    describe_dataset(output, selection.dataset)
    if maps:
        has_cifti = any(atlas.is_cifti for atlas in atlases.values())
        write_bidsignore(output, CIFTI_MAPS_NOT_YET_BIDS if has_cifti else MAPS_NOT_YET_BIDS)
    return tasks


def _prepare_worker(verbose: int, log: Path, work: Path) -> None:
    # The first worker is older than the work folder.
    settle_in(work)
    start_logging(verbose, log)
    # The thread that takes checksums needs the interpreter for an instant after each block, and must not wait 5 ms.
    sys.setswitchinterval(1e-4)


def _compute(task: RunTask, records: list[Record], folder: Path) -> Computed:
    # Only workers import Nipype.
    from bids_brainode.workflows.processing import compute

    return compute(task, records, folder)


def _process(pool: Pool, tasks: list[RunTask]) -> tuple[list[Outcome], dict[str, str]]:
    outcomes = []
    failures = {}
    results = pool.map(partial(process_run, _compute), tasks)
    for task, result in progress_of(results, len(tasks), "Processing runs"):
        outcome = record_failure(task, str(result)) if isinstance(result, Lost) else result
        outcomes.append(outcome)
        if outcome.error:
            failures[task.run.name] = outcome.error
            logger.debug("%s failed: %s", task.run.name, outcome.error)
        for record in outcome.made:
            if record.reason:
                logger.warning("%s is excluded: %s.", record.name, record.reason)
    return outcomes, failures


def _finish(pool: Pool, tasks: list[RunTask], outcomes: list[Outcome]) -> tuple[dict[str, str], list[Devices]]:
    people = {task.label: PersonTask(task.settings, task.label, task.context.workers, {}, {}) for task in tasks}
    remade = {record.label for outcome in outcomes for record in outcome.made}
    mapped = {record.label for outcome in outcomes if outcome.map_files for record in outcome.reused}
    for label in mapped - remade:
        people[label] = replace(people[label], only_maps_are_new=True)
    for task in tasks:
        for atlas, norms in task.norms.items():
            people[task.label].norms[stem_of(task.run.entities | {"atlas": atlas})] = norms
    results = list(progress_of(pool.map(finish_person, people.values()), len(people), "Finishing people"))
    errors = {person.label: str(result) for person, result in results if not isinstance(result, dict)}
    failures = {f"sub-{label} (pooled results and report)": error for label, error in errors.items()}
    return failures, [result for _, result in results if isinstance(result, dict)]


def _summarise(outcomes: list[Outcome], failures: dict[str, str], output: Path) -> None:
    statuses = Counter(record.status for outcome in outcomes for record in (*outcome.made, *outcome.reused))
    reused = sum(len(outcome.reused) for outcome in outcomes)
    for name, error in sorted(failures.items()):
        logger.error("%s failed: %s", name, error)
    if filtered := sum(record.quality.prefiltered for outcome in outcomes for record in outcome.made):
        logger.warning(
            "%d of the series arrived low-passed, so --high-pass and --low-pass were not applied to them, and their "
            "broadband connectomes have little to gain.",
            filtered,
        )
    made = [record for outcome in outcomes for record in outcome.made[:1]]
    if breathing := sum(record.quality.breathing_rate is not None for record in made):
        logger.info("Breathing was found in %d of %d runs, and filtered out of their FD.", breathing, len(made))
    if tasks := sum(record.task_left_in for record in made):
        logger.warning("The task's responses are in the connectomes of %d runs: see --task-regression.", tasks)
    if mapped := sum(bool(outcome.map_files) for outcome in outcomes):
        logger.info("Voxel maps were written for %d of %d runs.", mapped, len(outcomes))
    logger.info(
        "%d usable, %d excluded, %d failed%s. Results are in %s.",
        statuses["usable"],
        statuses["excluded"],
        len(failures),
        f" ({reused} finished before)" if reused else "",
        output,
    )
