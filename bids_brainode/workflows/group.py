"""The group level: one analysis per task, atlas and session, from the participant outputs alone."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from bids_brainode.errors import InputError
from bids_brainode.io import methods
from bids_brainode.io.files import checksum
from bids_brainode.io.folder import check_destination, work_folder
from bids_brainode.io.names import own_uri
from bids_brainode.io.participants import find_participants_file
from bids_brainode.io.provenance import Job, write_provenance
from bids_brainode.io.records import Record, read_records, usable_by_person
from bids_brainode.io.stored import common_regions, read_runs
from bids_brainode.io.summaries import Summary, publish_analysis, read_summaries, retire_analyses
from bids_brainode.learning.devices import choose_device, with_cpu_fallback
from bids_brainode.normative.covariates import Person
from bids_brainode.normative.model import FEWEST_CONTROLS
from bids_brainode.normative.reference import Reference, fold_of, load_reference
from bids_brainode.normative.study import StudyResult, analyse_study
from bids_brainode.settings import MODELS, Settings
from bids_brainode.workflows.analyses import check_alike, possible_analyses, select_analyses
from bids_brainode.workflows.cohort import NO_RESULTS, Cohort, assemble
from bids_brainode.workflows.group_tables import write_connectomes, write_quality, write_scores
from bids_brainode.workflows.messages import logger, start_logging
from bids_brainode.workflows.models import device_name
from bids_brainode.workflows.references import find_reference, reference_checksum
from bids_brainode.workflows.tasks import preprocessing_of

NO_REFERENCE = "No reference is saved: with so few controls, one person's connectome could be worked out from it."


@dataclass(frozen=True)
class Analysis:
    name: str
    records: list[Record]
    usable: dict[str, list[Record]]
    cohort: Cohort
    reference: Reference | None
    reference_source: dict[str, str]

    @property
    def runs(self) -> list[Record]:
        return [run for own in self.usable.values() for run in own]


def run_group_level(settings: Settings, job: Job) -> int:
    output, device = settings.output_dir, choose_device(settings.device)
    check_destination(settings)
    everything = read_records(output)
    # Every analysis is checked before any is fitted, so that a slip in the table shows at once.
    analyses = [_prepare(settings, name, records) for name, records in select_analyses(settings, everything).items()]
    runs = [run for analysis in analyses for run in analysis.runs]
    weights = {model: run.settings[f"{model}_weights"] for run in runs[:1] for model in MODELS}
    start_logging(settings.verbose, job.log(output))
    write_provenance(job, settings, weights)
    generated = []
    with work_folder(settings) as work:
        os.environ.setdefault("MPLCONFIGDIR", str(work / "matplotlib"))
        for analysis in analyses:
            summary = _analyse(settings, analysis, work / analysis.name, device)
            generated += publish_analysis(work / analysis.name, output, summary)
            for note in summary.notes:
                logger.warning("%s: %s", analysis.name, note)
        retire_analyses(output, possible_analyses(everything))
        methods.write_citation(
            output / "logs" / "CITATION_group.md", (summary.methods for summary in read_summaries(output))
        )
        if settings.reports:
            from bids_brainode.reports.group import write_group_report

            logger.info("The report is %s.", write_group_report(output))
    used = _used(settings, analyses)
    code = 0 if runs else InputError.exit_code
    write_provenance(
        job, settings, weights, devices=[device_name(device)], used=used, generated=generated, exit_code=code
    )
    if not runs:
        raise InputError(f"No run is usable. The *_qc.tsv in {output / 'group'} gives each one's reason.")
    logger.info("Results are in %s.", output / "group")
    return code


def _prepare(settings: Settings, name: str, records: list[Record]) -> Analysis:
    check_alike(settings, [record for record in records if record.status != "failed"])
    usable = usable_by_person(records)
    folder = find_reference(settings.reference, name) if settings.reference and usable else None
    reference = load_reference(folder) if folder else None
    cohort = assemble(settings, records, usable, reference.covariates if reference else None)
    return Analysis(
        name, records, usable, cohort, reference, {folder.as_uri(): reference_checksum(folder)} if folder else {}
    )


def _analyse(settings: Settings, analysis: Analysis, stage: Path, device: torch.device) -> Summary:
    name, cohort, runs = analysis.name, analysis.cohort, analysis.runs
    logger.info("%s: scoring %d of %d people.", name, len(cohort.scored), len(cohort.values))
    logger.info(
        "Covariates: %s. Participants table: %s.",
        ", ".join(cohort.covariates) or "none",
        find_participants_file(settings),
    )
    write_quality(stage, name, analysis.records, runs, cohort)
    summary = Summary(name, cohort.control_label, cohort.covariates, _notes(analysis))
    if not runs:
        return summary
    regions = common_regions(settings.output_dir, runs)
    write_connectomes(stage, settings.output_dir, name, analysis.usable, regions, cohort)
    summary = replace(summary, settings=runs[0].settings)
    if not cohort.scored:
        return summary
    names = list(regions["region"])
    result, _ = with_cpu_fallback(partial(_fit, settings, analysis, names), device)
    if result.reference and not analysis.reference and _gives_a_control_away(result.reference, result):
        result = replace(result, reference=None, notes=[*result.notes, NO_REFERENCE])
    write_scores(stage, name, analysis.usable, names, result)
    against = "a saved reference" if analysis.reference else "the controls" if cohort.control_label else "everyone else"
    text = methods.group_analysis(
        against if result.participants["z"].notna().any() else None,
        cohort.covariates,
        p_values=bool(result.participants["p"].notna().any()),
        contrasts=not result.contrasts.empty,
    )
    return replace(summary, notes=summary.notes + list(result.notes), methods=text)


def _fit(settings: Settings, analysis: Analysis, regions: Sequence[str], device: torch.device) -> StudyResult:
    cohort = analysis.cohort
    people = [
        Person(
            f"sub-{label}",
            cohort.groups[label],
            {name: cohort.values[label][name] for name in cohort.covariates},
            partial(read_runs, settings.output_dir, analysis.usable[label]),
            str(cohort.values[label]["site"]) if "site" in cohort.values[label] else None,
        )
        for label in cohort.scored
    ]
    return analyse_study(
        people,
        control_label=cohort.control_label,
        regions=regions,
        preprocessing=preprocessing_of(analysis.runs),
        seed=settings.random_seed,
        device=device,
        reference=analysis.reference,
    )


def _gives_a_control_away(reference: Reference, result: StudyResult) -> bool:
    """References get shared, and the folds' mean correlations differ by just their own members'."""
    controls = result.participants.query("control")["participant_id"]
    return 1 in Counter(fold_of(name, reference.salt, len(reference.folds)) for name in controls).values()


def _used(settings: Settings, analyses: Sequence[Analysis]) -> dict[str, str]:
    table = find_participants_file(settings)
    used = {table.as_uri(): checksum(table)} if table else {}
    for analysis in analyses:
        records = [run.file("record") for run in analysis.runs]
        used |= analysis.reference_source | {own_uri(path): checksum(settings.output_dir / path) for path in records}
    return used


def _notes(analysis: Analysis) -> list[str]:
    notes = []
    unscored = [
        f"sub-{label} ({reason})" for label, reason in analysis.cohort.reasons.items() if label in analysis.usable
    ]
    if unscored:
        notes.append(f"Not scored, although they have usable runs: {', '.join(unscored)}.")
    if absent := [f"sub-{label}" for label, reason in analysis.cohort.reasons.items() if reason == NO_RESULTS]:
        notes.append(f"People in the participants table with no results here: {len(absent)}, such as {absent[0]}.")
    if len({run.quality["prefiltered"] for run in analysis.runs}) > 1:
        notes.append(
            "Only some runs arrived low-passed, so their pass bands may differ: see `prefiltered` in the QC table."
        )
    if len(sessions := {run.entities.get("ses") for run in analysis.runs}) > 1:
        notes.append(f"Nobody has more than one session, so the {len(sessions)} session labels are analysed together.")
    if analysis.name.startswith("ses-") and 0 < len(analysis.usable) < FEWEST_CONTROLS:
        notes.append(
            "Sessions are analysed apart, and few people have this one. To compare people whose session labels "
            "differ, process one session of each into a new OUTPUT."
        )
    if len(kinds := sorted({run.entities.get("rec", "none") for run in analysis.runs})) > 1:
        notes.append(f"The runs are of different reconstructions (rec): {', '.join(kinds)}.")
    if len(versions := sorted({run.software_version for run in analysis.runs})) > 1:
        notes.append(f"The runs were made by different versions of bids-brainode: {', '.join(versions)}.")
    if not analysis.usable:
        notes.append("No run is usable.")
    return notes
