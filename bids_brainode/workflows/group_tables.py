"""The files of one group analysis, written under a staging folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.io.entities import as_label
from bids_brainode.io.names import group_file, own_uri, reference_folder
from bids_brainode.io.records import Record
from bids_brainode.io.scores import write_hyperedges
from bids_brainode.io.sidecars import sidecar
from bids_brainode.io.stored import pooled_connectome
from bids_brainode.io.tables import write_connectome, write_table
from bids_brainode.normative.reference import save_reference
from bids_brainode.normative.study import StudyResult
from bids_brainode.progress import progress
from bids_brainode.signal.connectomes import MeanConnectome, MotionCorrelation
from bids_brainode.workflows.cohort import Cohort

Runs = Mapping[str, list[Record]]


def write_quality(
    stage: Path, analysis: str, records: Sequence[Record], pooled: Sequence[Record], cohort: Cohort
) -> None:
    names = {record.name for record in pooled}
    reasons = [
        record.reason
        or (cohort.reasons.get(record.label) if record.name in names else "another rec- of this scan is used")
        for record in records
    ]
    rows = [
        {"participant_id": f"sub-{record.label}", "run": record.name, "group": cohort.groups.get(record.label)}
        | {"status": record.status, "included": int(reason is None), "reason": reason}
        | {name: int(value) if isinstance(value, bool) else value for name, value in record.quality.items()}
        for record, reason in zip(records, reasons, strict=True)
    ]
    sources = [own_uri(record.file("record")) for record in records]
    for kind, table in (("qc", pd.DataFrame(rows)), ("people", cohort.as_table())):
        write_table(stage / group_file(analysis, kind), table, sidecar(kind, sources, table))


def write_connectomes(
    stage: Path, output: Path, analysis: str, usable: Runs, regions: pd.DataFrame, cohort: Cohort
) -> None:
    """Mean connectomes of everyone with a usable run and of each group, and how far motion predicts each edge."""
    names = list(regions["region"])
    upper = np.triu_indices(len(names), 1)
    centres = regions[["x", "y", "z"]].to_numpy(float)
    distance = np.linalg.norm(centres[upper[0]] - centres[upper[1]], axis=1)
    edges = pd.DataFrame(
        {"region": np.take(names, upper[0]), "other_region": np.take(names, upper[1]), "distance": distance}
    )
    prefixes = _group_prefixes(analysis, cohort)
    for kind, column in (("connectome", "reconstructed"), ("scrubbed", "scrubbed")):
        means: dict[str, MeanConnectome] = defaultdict(lambda: MeanConnectome(len(names)))
        sources: dict[str, list[str]] = defaultdict(list)
        motion = MotionCorrelation(len(names))
        for label, runs in progress(usable.items(), f"Averaging {column} connectomes"):
            connectome = pooled_connectome(output, runs, kind)
            for prefix in {analysis, prefixes.get(cohort.groups.get(label), analysis)}:
                means[prefix].add(connectome)
                sources[prefix] += [own_uri(run.file(kind)) for run in runs]
            if (mean_fd := cohort.values[label].get("mean_fd")) is not None:
                motion.add(connectome, float(mean_fd))
        for prefix, mean in means.items():
            described = sidecar(kind, sources[prefix], Averaging="Over people, in Fisher's z.")
            described |= next(({"Group": group} for group, own in prefixes.items() if own == prefix), {})
            write_connectome(stage / group_file(prefix, kind), mean.result(), names, described)
        edges[column] = motion.result()[upper]
    everyone = [own_uri(group_file(analysis, "qc"))]
    write_table(stage / group_file(analysis, "qcfc"), edges, sidecar("qcfc", everyone, edges))
    write_table(stage / group_file(analysis, "atlas"), regions, sidecar("atlas", everyone, regions))


def write_scores(stage: Path, analysis: str, usable: Runs, names: Sequence[str], result: StudyResult) -> None:
    runs = {person: usable[person.removeprefix("sub-")] for person in result.participants["participant_id"]}
    sources = [own_uri(run.file("reconstructed")) for own in runs.values() for run in own]
    tables = {
        "participants": result.participants.astype({"control": int}),
        "regions": result.regions,
        "contrasts": result.contrasts,
        "explained": result.explained,
    }
    for kind, table in tables.items():
        write_table(stage / group_file(analysis, kind), table, sidecar(kind, sources, table))
    places = zip(result.hyperedges["participant_id"], result.hyperedges["run"], strict=True)
    hyperedges = result.hyperedges.assign(run=[runs[person][number].name for person, number in places])
    write_hyperedges(stage / group_file(analysis, "hyperedges"), hyperedges, names, sources)
    if result.reference:
        save_reference(result.reference, stage / reference_folder(analysis))


def _group_prefixes(analysis: str, cohort: Cohort) -> dict[str | None, str]:
    """Labels such as `MCI+` and `MCI-` lose their difference in a file name, and are then numbered."""
    groups = sorted(set(cohort.groups.values()))
    labels = [as_label(group) for group in groups]
    if len({label.casefold() for label in labels} - {""}) < len(labels):
        labels = [f"{number}x{label}" for number, label in enumerate(labels, 1)]
    return {group: f"{analysis}_group-{label}" for group, label in zip(groups, labels, strict=True) if len(groups) > 1}
