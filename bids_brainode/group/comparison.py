"""Several OUTPUTs of one study side by side, on the people whom all of them kept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.group.exclusions import mean_fd_of
from bids_brainode.group.study import Study
from bids_brainode.measures.connectomes import ESTIMATORS, STORED, connectome
from bids_brainode.measures.summaries import EdgeCorrelation, MeanConnectome, chance_median, edge_distances
from bids_brainode.messages import logger, progress
from bids_brainode.outputs.folder import differences
from bids_brainode.outputs.records import Record
from bids_brainode.settings import Settings
from bids_brainode.timeseries import TimeSeries

FEWEST_PEOPLE = 3


def compare(studies: Sequence[Study], participants_file: Path | None = None) -> pd.DataFrame:
    """Tabulate each study and kind of connectome. `docs/choosing.md` describes the columns."""
    people = sorted(set.intersection(*(set(study.runs) for study in studies)))
    if len(people) < FEWEST_PEOPLE:
        raise InputError(
            f"The OUTPUTs have {len(people)} people with usable runs in common, and that takes {FEWEST_PEOPLE}."
        )
    first = studies[0].runs[people[0]][0]
    if len({run.entities.get("task") for study in studies for run in study.runs[people[0]]}) > 1:
        raise InputError("The OUTPUTs hold different tasks. Choose one with --task-id.")
    for label in people:
        if len({run.entities.get("ses") for study in studies for run in study.runs[label]} - {None}) > 1:
            raise InputError(f"The OUTPUTs hold different sessions of sub-{label}. Choose one with --session-label.")
    for study in studies[1:]:
        # Most studies have a sub-01, and nothing stored tells another study from the same one preprocessed twice.
        if study.runs[people[0]][0].input_dir != first.input_dir:
            logger.warning(
                "%s is from another INPUT. The figures hold only if its labels name the same people.", study.output
            )
        changes = differences(*(run.settings | {"atlas": run.atlas} for run in (study.runs[people[0]][0], first)))
        logger.info("%s against %s: %s.", study.output, studies[0].output, changes or "the same settings")
    # One measure of motion for all, because a motion filter changes FD.
    motion = _motion(studies[0], people, participants_file)
    if len(motion) < len(people):
        logger.warning(
            "The mean FD of %d of %d people is unknown, so QC-FC leaves them out. --participants-file can give it.",
            *(len(people) - len(motion), len(people)),
        )
    return pd.DataFrame([row for study in studies for row in _figures(study, people, motion)])


def _motion(study: Study, people: Sequence[str], participants_file: Path | None) -> dict[str, float]:
    """Take each mean FD from the runs or the group level's table, and else from the participants table."""
    known = {label: study.people["mean_fd"][f"sub-{label}"] for label in people}
    lacking = [study.runs[label][0] for label in people if np.isnan(known[label])]
    for run in lacking[:1]:
        settings = Settings(Path(run.input_dir or study.output), study.output, participants_file=participants_file)
        stated = mean_fd_of(settings, lacking)
        known |= {run.label: stated.get(run.name, np.nan) for run in lacking}
    return {label: fd for label, fd in known.items() if not np.isnan(fd)}


def _figures(study: Study, people: Sequence[str], motion: Mapping[str, float]) -> list[dict[str, object]]:
    size = len(study.regions)
    qc_fc = {kind: EdgeCorrelation(size, size) for kind in STORED}
    reliability = {kind: EdgeCorrelation(size, size) for kind in STORED}
    for label in progress(people, f"Reading {study.output.name}"):
        series = {stage: study.series(label, stage) for stage in ("denoised", "reconstructed")}
        for kind in STORED:
            reliability[kind].add(*_halves(series[ESTIMATORS[kind].stage], kind))
            if label in motion:
                qc_fc[kind].add(study.connectome(label, kind), motion[label])
    runs: list[Sequence[Record]] = [study.runs[label] for label in people]
    upper = np.triu_indices(size, 1)
    distance = pd.Series(edge_distances(study.regions))
    rows: list[dict[str, object]] = []
    for kind in STORED:
        edges = pd.Series(qc_fc[kind].result()[upper])
        rows.append(
            {
                "output": str(study.output),
                "connectome": ESTIMATORS[kind].desc,
                "people_kept": len(study.runs),
                "people_compared": len(people),
                "minutes_kept": np.median([sum(run.quality.seconds_kept for run in visit) / 60 for visit in runs]),
                # They are counted in the pass band, which is not the broadband connectome's.
                "dof": np.nan
                if ESTIMATORS[kind].unfiltered
                else np.median([sum(run.quality.dof for run in visit) for visit in runs]),
                "qcfc": edges.abs().median(),
                "qcfc_chance": chance_median(len(motion)),
                "qcfc_distance": edges.corr(distance, "spearman"),
                "reliability": pd.Series(reliability[kind].result()[upper]).mean(),
            }
        )
    return rows


def _halves(runs: Sequence[TimeSeries], kind: str) -> list[Floats]:
    """Compute the connectomes of the first and of the second halves of a person's runs, which keep as many volumes."""
    size = len(runs[0].regions)
    means = [MeanConnectome(size, size) for _ in range(2)]
    for run in runs:
        kept = np.flatnonzero(~run.censored)
        for mean, half in zip(means, (slice(kept[len(kept) // 2]), slice(kept[len(kept) // 2], None)), strict=True):
            filled = None if run.filled is None else run.filled[half]
            part = replace(
                run, values=run.values[half], times=run.times[half], measured=run.measured[half], filled=filled
            )
            mean.add(connectome(part, kind).to_numpy(), len(kept) * run.tr)
    return [mean.result() for mean in means]
