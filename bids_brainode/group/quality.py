"""Quality control of a study: its tables of people and runs, its mean connectomes, and QC-FC."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, ParallelMap, from_upper_half, upper_half
from bids_brainode.group.building import StudyBuilder
from bids_brainode.group.study import Study
from bids_brainode.hyperbrain.controls import FEWEST_IN_MEAN
from bids_brainode.inputs.bids.names import distinct_labels
from bids_brainode.inputs.participants.table import find_participants_file
from bids_brainode.measures.connectomes import ESTIMATORS, STORED
from bids_brainode.measures.summaries import (
    EdgeCorrelation,
    MeanConnectome,
    chance_median,
    edge_distances,
    is_far_above_chance,
)
from bids_brainode.messages import progress_of
from bids_brainode.outputs.derivatives import connectome_source, pooled_connectome, read_regions
from bids_brainode.outputs.files import group_file, own_uri
from bids_brainode.outputs.records import Record
from bids_brainode.outputs.sidecars import sidecar
from bids_brainode.outputs.summaries import Summary
from bids_brainode.outputs.tables import read_table, write_connectome, write_table
from bids_brainode.reasons import Cause


def describe(builder: StudyBuilder, study: Study, stage: Path, parallel_map: ParallelMap) -> Summary:
    """Write a study's quality control under `stage`, and begin the summary that its norms and analyses add to."""
    summary = begin_summary(builder, study, stage)
    if not study.runs:
        return summary
    withheld = write_connectomes(stage, study, parallel_map)
    return replace(summary.adding(notes=withheld), warning=motion_warning(stage, study))


def begin_summary(builder: StudyBuilder, study: Study, stage: Path) -> Summary:
    """Write a study's tables of people and runs under `stage`, and begin its summary."""
    settings = builder.settings
    write_quality(stage, study, builder.inputs)
    table = find_participants_file(settings)
    visits = {run.label: run.entities.get("ses", "") for run in study.records}
    summary = Summary(
        study.name,
        study.control_label,
        study.covariates,
        study.notes,
        had_table=bool(table),
        table_path=os.path.relpath(table, settings.output_dir) if table else None,
        visits=visits if builder.timeline.is_numbered else {},
        unlisted=sorted(study.left_out(Cause.NOT_LISTED)),
    )
    if not study.runs:
        return summary
    made_with = study.all_runs[0].settings
    seeds = {"random_seed": settings.random_seed, "participant_random_seed": made_with["random_seed"]}
    return replace(summary, settings=made_with | seeds)


def write_quality(stage: Path, study: Study, inputs: Mapping[str, str]) -> None:
    """Write the tables of runs and of people. `inputs` says, by run, whether INPUT still has its data."""
    records = study.records
    sentences = {label: reason.sentence for label, reason in study.reasons.items()}
    reasons = [record.reason or sentences.get(record.label) for record in records]
    rows = [
        {"participant_id": f"sub-{record.label}", "run": record.name, "group": study.groups.get(record.label)}
        | {"status": record.status, "included": int(reason is None), "reason": reason, "input": inputs.get(record.name)}
        | {name: int(value) if isinstance(value, bool) else value for name, value in record.quality.known().items()}
        for record, reason in zip(records, reasons, strict=True)
    ]
    sources = [own_uri(record.file("record")) for record in records]
    for kind, table in (("qc", pd.DataFrame(rows)), ("people", study.as_table())):
        write_table(stage / group_file(study.name, kind), table, sidecar(kind, sources, table))


def write_connectomes(stage: Path, study: Study, parallel_map: ParallelMap) -> list[str]:
    """Write the mean connectomes of each group and of everyone, and QC-FC. Returns notes."""
    regions = study.regions
    names = list(regions["region"])
    upper = np.triu_indices(len(names), 1)
    distance = edge_distances(regions)
    edges = pd.DataFrame(
        {"region": np.take(names, upper[0]), "other_region": np.take(names, upper[1]), "distance": distance}
    )
    # The controls' mean less the reference's would be the mean of the controls who are not scored.
    unscored = {
        label
        for label in study.runs
        if label in study.reasons and study.control_label in (None, study.groups.get(label))
    }
    hidden = unscored.copy() if study.scored and len(unscored) < FEWEST_IN_MEAN else set()
    sizes = Counter(study.groups.get(label) for label in study.runs if label not in hidden)
    prefixes = {group: name for group, name in group_prefixes(study).items() if sizes[group] >= FEWEST_IN_MEAN}
    # And everyone's mean less the groups' means would be the mean of the rest.
    rest = {label for label in study.runs if label not in hidden and study.groups.get(label) not in prefixes}
    hidden |= rest if len(rest) < FEWEST_IN_MEAN else set()
    cells = len(edges) + len(names)
    for kind, column in ((kind, ESTIMATORS[kind].desc) for kind in STORED):
        means: dict[str, MeanConnectome] = defaultdict(lambda: MeanConnectome(cells))
        sources: dict[str, list[str]] = defaultdict(list)
        motion = EdgeCorrelation(cells)
        # How many have each edge, of the two sets of people whose mean is the difference of two others.
        leftovers = np.zeros((2, cells), int)
        read = parallel_map(partial(_in_all_runs, study.output, kind), list(study.runs.values()))
        connectomes = progress_of(read, len(study.runs), f"Averaging {column} connectomes")
        for (label, runs), connectome in zip(study.runs.items(), connectomes, strict=True):
            for prefix in () if label in hidden else {study.name, prefixes.get(study.groups.get(label), study.name)}:
                means[prefix].add(connectome)
                sources[prefix] += [own_uri(connectome_source(run, kind)) for run in runs]
            if label not in hidden:
                leftovers[[label in unscored, label in rest]] += ~np.isnan(connectome)
            if (mean_fd := study.values[label].get("mean_fd")) is not None:
                motion.add(connectome, float(mean_fd))
        few_unscored, few_others = (leftovers > 0) & (leftovers < FEWEST_IN_MEAN)
        for prefix, mean in means.items():
            is_withheld = mean.count < FEWEST_IN_MEAN
            if prefix == study.name:
                is_withheld |= few_others
                # A group's edge that is withheld must not follow from everyone's either.
                for other in means.values():
                    is_withheld |= (other.count > 0) & (other.count < FEWEST_IN_MEAN)
            if study.scored and prefix in (study.name, prefixes.get(study.control_label)):
                is_withheld |= few_unscored
            described = sidecar(
                kind, sources[prefix], Averaging="Over people, in Fisher's z.", People=int(mean.count.max())
            )
            described |= next(({"Group": group} for group, name in prefixes.items() if name == prefix), {})
            write_connectome(
                stage / group_file(prefix, kind),
                from_upper_half(np.where(is_withheld, np.nan, mean.result())),
                names,
                described,
            )
        edges[column] = from_upper_half(motion.result())[upper]
    everyone = [own_uri(group_file(study.name, "qc"))]
    write_table(stage / group_file(study.name, "qcfc"), edges, sidecar("qcfc", everyone, edges))
    write_table(stage / group_file(study.name, "atlas"), regions, sidecar("atlas", everyone, regions))
    small = sorted(group for group, size in sizes.items() if group and size < FEWEST_IN_MEAN)
    rule = f"No mean connectome of under {FEWEST_IN_MEAN} people is written, or can be worked out from the others"
    if hidden:
        return [f"{rule}, so {len(hidden)} of the {len(study.runs)} people are in no mean."]
    if small:
        return [f"{rule}, so these groups have none: {', '.join(small)}."]
    return []


def _in_all_runs(output: Path, kind: str, runs: Sequence[Record]) -> Floats:
    """Pool a person's connectomes in the regions that all their runs cover, as the reference does.

    It gives the `upper_half`.
    """
    connectome = pooled_connectome(output, runs, kind)
    for run in runs:
        if len(runs) > 1 and run.quality.regions_lost:
            covered = read_regions(output, run)["covered"].to_numpy(bool)
            connectome = np.where(np.outer(covered, covered), connectome, np.nan)
    return upper_half(connectome)


def motion_warning(stage: Path, study: Study) -> str:
    """Write a warning if QC-FC is far above chance, from the table that `write_connectomes` wrote."""
    median = read_table(stage / group_file(study.name, "qcfc"))["reconstructed"].astype(float).abs().median()
    people = sum("mean_fd" in study.values[label] for label in study.runs)
    if not is_far_above_chance(median, people):
        return ""
    settings = study.all_runs[0].settings
    if settings["input"] == "series":
        remedy = "stricter denoising in the tool that made the series"
    else:
        remedy = "a lower --fd-threshold with --censor-after 1"
        if settings["denoise_strategy"] in ("simple", "compcor", "none"):
            remedy += ", or --denoise-strategy simple+gsr"
    allowed = "Mean FD is a covariate, but that removes only part of it. " if "mean_fd" in study.covariates else ""
    return (
        f"Head motion shows in the connectomes: the median |QC-FC| is {median:.2f}, where chance gives "
        f"{chance_median(people):.2f}. Any difference between people who move differently may be an artefact. {allowed}"
        f"Try {remedy}, and compare the OUTPUTs with bids-brainode-compare. See too whether your findings hold at a "
        "lower --max-mean-fd."
    )


def group_prefixes(study: Study) -> dict[str | None, str]:
    """Give the start of the names of each group's files. It is empty unless there are several groups."""
    labels = distinct_labels(sorted(set(study.groups.values())))
    return {group: f"{study.name}_group-{label}" for group, label in labels.items() if len(labels) > 1}
