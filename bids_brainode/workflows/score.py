"""The third step of a run: hyperedge and region scores, against a reference if there is one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.scoring import score_scan
from bids_brainode.io.names import own_uri
from bids_brainode.io.records import Record
from bids_brainode.io.scores import person_scores, write_hyperedges
from bids_brainode.io.sidecars import sidecar
from bids_brainode.io.stored import read_regions, read_scan, read_scans
from bids_brainode.io.tables import write_table
from bids_brainode.normative.people import Person
from bids_brainode.normative.reference import Reference, check_compatible, load_reference
from bids_brainode.normative.scoring import FEWEST_CONTROLS_FOR_P, PersonScores, score_person
from bids_brainode.workflows.covariates import acquisition, with_motion
from bids_brainode.workflows.models import with_model
from bids_brainode.workflows.tasks import Draft, Norms, preprocessing_of


def score(draft: Draft, record: Record) -> Record:
    stage, task = draft.stage, draft.task
    names = list(read_regions(stage, record)["region"])
    if norms := task.norms.get(record.atlas):
        scores = against_reference(stage, [record], norms)
        hyperedges, regions = scores.hyperedges.drop(columns="run"), scores.regions
        basis = {"Calibrated": True, "Reference": norms.checksum}
        whole = person_scores(scores.z, scores.p)
        record = replace(record, notes=[*record.notes, _floor(_reference(norms.folder, norms.checksum).controls)])
    else:
        scan = read_scan(stage, record)
        found, _ = with_model(
            "hyperbrain", task.context, lambda model: score_scan(scan, model, seed=task.settings.random_seed)
        )
        members = [tuple(names[member] for member in group) for group in found.members]
        columns = {"onset": found.onsets, "duration": found.durations, "regions": members, "score": found.scores}
        hyperedges = pd.DataFrame(columns).assign(direction=np.nan).sort_values("score", ascending=False, kind="stable")
        regions = pd.DataFrame({"region": names, "score": found.regions})
        basis, whole = {"Calibrated": False, "Weights": record.settings["hyperbrain_weights"]}, {}
    sources = [own_uri(record.file(kind)) for kind in ("reconstructed", "denoised")]
    write_hyperedges(stage / record.file("hyperedges"), hyperedges, names, sources, **basis)
    write_table(stage / record.file("regions"), regions, sidecar("regions", sources, regions, **basis, **whole))
    return record


def against_reference(output: Path, records: Sequence[Record], norms: Norms) -> PersonScores:
    """Score one person's pooled runs as the group level would."""
    first, reference = records[0], _reference(norms.folder, norms.checksum)
    names = list(read_regions(output, first)["region"])
    check_compatible(reference, names, preprocessing_of(records))
    covariates = with_motion(norms.covariates, records) | acquisition(records)
    if missing := [name for name in reference.covariates if name not in covariates]:
        raise InputError(
            f"The reference needs {', '.join(missing)}, which the participants table lacks for sub-{first.label}."
        )
    needed = {name: covariates[name] for name in reference.covariates}
    return score_person(reference, Person(f"sub-{first.label}", "", needed, partial(read_scans, output, records)))


def _floor(controls: int) -> str:
    if controls < FEWEST_CONTROLS_FOR_P:
        return f"The reference has {controls} controls, too few for p-values, so z is a rough guide."
    return f"The reference has {controls} controls, so a person's p and p_fwe cannot fall below 1/{controls + 1}."


@lru_cache(maxsize=4)
def _reference(folder: Path, checksum: str) -> Reference:
    """`checksum` is part of the key, so that a reference that was fitted again is read again."""
    return load_reference(folder)
