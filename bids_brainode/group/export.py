"""The people x edges and people x measures files, for models of the user's own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, ParallelMap
from bids_brainode.group.planning import MEAN_CONNECTIVITY, MEASURES_BIASED_AS, Plan
from bids_brainode.group.staging import StagedFiles
from bids_brainode.group.study import acquisition_label
from bids_brainode.measures.table import GRAPH_MEASURES, measure_of
from bids_brainode.outputs.methods import listed
from bids_brainode.outputs.sidecars import sidecar
from bids_brainode.outputs.tables import write_edges
from bids_brainode.stats.amounts import without_amounts
from bids_brainode.stats.design import PERSON, UnanswerableError
from bids_brainode.stats.edges import Features
from bids_brainode.stats.families import FAMILY
from bids_brainode.stats.harmonisation import combat


def export_edges(plan: Plan, features: Features, kind: str, files: StagedFiles, parallel_map: ParallelMap) -> list[str]:
    """Write the raw edges, and the harmonised ones if people were scanned differently. Returns notes."""
    table = _people(plan)
    first, second = (files.regions["region"].to_numpy()[ends] for ends in features.ends)
    edges = [f"{one}--{other}" for one, other in zip(first, second, strict=True)]
    amounts = plan.amounts(kind, table.index.to_numpy())
    notes = []
    about: dict[str, Any] = {"Connectome": kind}
    if len(amounts.columns):
        features = without_amounts(features, amounts.to_numpy())
        about["RegressedOut"] = list(amounts)
        notes.append(
            f"The exported {kind} edges have the amount of data regressed out ({listed(amounts)}), and with it any "
            "effect that goes with that amount. Keep those columns in your model."
        )
    people = _as_exported(table.join(amounts))
    described = sidecar("raw_edges", files.sources, **about)
    write_edges(files.path("raw_edges"), people, edges, features.whole(), described, parallel_map)

    batches = table[plan.blocks].agg(acquisition_label, axis=1) if plan.blocks else pd.Series("", table.index)
    if batches.nunique() < 2:
        return notes
    shared = batches.duplicated(keep=False).to_numpy()
    kept = [name for name in table if name not in (PERSON, FAMILY, *plan.blocks) and table[name].notna().all()]
    try:
        harmonised = combat(
            replace(features, rows=np.flatnonzero(shared)), table.assign(site=batches)[shared], "site", kept, np.float32
        )
    except UnanswerableError as error:
        return [*notes, f"No harmonised edges are written. {error}"]
    described = sidecar("combat_edges", files.sources, **about, Batch=plan.blocks, Preserved=kept)
    write_edges(files.path("combat_edges"), people[shared], edges, harmonised, described, parallel_map)
    if not shared.all():
        notes.append(f"The harmonised edges lack {listed(table[PERSON][~shared])}, as nobody else was scanned alike.")
    return notes


def export_measures(plan: Plan, measures: Mapping[str, Floats], connectivity: Floats, files: StagedFiles) -> None:
    """Write the measures as they are, beside the amounts of data and the mean `connectivity`."""
    table = _people(plan)
    amounts = plan.amounts(MEASURES_BIASED_AS, table.index.to_numpy())
    people = _as_exported(table.join(amounts).assign(**{MEAN_CONNECTIVITY: connectivity}))
    columns = []
    for name in measures:
        places = ["global"] if name in GRAPH_MEASURES else files.regions["region"]
        columns += [f"{name}--{place}" for place in places]
    described = sidecar(
        "raw_measures", files.sources, Measures={name: measure_of(name).description for name in measures}
    )
    write_edges(files.path("raw_measures"), people, columns, np.hstack(list(measures.values())), described)


def _people(plan: Plan) -> pd.DataFrame:
    return plan.table.drop(columns="session").dropna(axis=1, how="all")


def _as_exported(people: pd.DataFrame) -> pd.DataFrame:
    """Give the column of the families its public name."""
    if FAMILY not in people:
        return people
    return people.rename(columns={"family_id": "family_id (as given)", FAMILY: "family_id"})
