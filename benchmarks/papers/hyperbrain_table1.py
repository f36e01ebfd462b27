"""HyperBrain's Table 1: telling swapped hyperedges from real ones, in the test split's controls.

python -m benchmarks.papers.hyperbrain_table1 COHORT WORK [--already-filtered]
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.cohort import load_cohort
from benchmarks.papers.hyperbrain_common import experiment_parser, paper_hypergraph, paper_model
from bids_brainode.arrays import Floats, Integers
from bids_brainode.hyperbrain.anomalies import verified_negatives
from bids_brainode.hyperbrain.detection import score_hyperedges
from bids_brainode.hyperbrain.hypergraph import NOBODY, member_pairs, pearson
from bids_brainode.hyperbrain.model import HyperBrain
from bids_brainode.timeseries import TimeSeries

REAL_PER_PERSON = 250


def neighbour_indices(members: Integers, regions: int) -> dict[str, Floats]:
    """Three similarities of every pair of regions, in the graph that links the members of each hyperedge."""
    incidence = np.zeros((len(members), regions + 1))
    np.put_along_axis(incidence, members, 1, axis=1)
    linked = ((incidence.T @ incidence)[:NOBODY, :NOBODY] > 0) * (1 - np.eye(regions))
    common, degrees = linked @ linked, linked.sum(axis=1)
    return {
        "common neighbours": common,
        "Jaccard": common / (degrees[:, None] + degrees - common).clip(min=1),
        "Adamic-Adar": linked / np.log(degrees.clip(min=2)) @ linked,
    }


def mean_over_pairs(similarity: Floats, members: Integers) -> Floats:
    return similarity[members[:, :, None], members[:, None, :]].mean(axis=(1, 2), where=member_pairs(members))


def score_person(scan: TimeSeries, model: HyperBrain, rng: np.random.Generator) -> pd.DataFrame:
    """A row per real or swapped hyperedge, and a column per method. High is unusual."""
    graph, signals = paper_hypergraph(scan), scan.values[:, scan.covered]
    everything = graph.hyperedges
    real = everything[rng.permutation(len(everything))[:REAL_PER_PERSON]]
    scored = real + verified_negatives(graph, real, rng)
    table = pd.DataFrame({"swapped": np.arange(len(scored)) >= len(real)})
    table["HyperBrain"] = score_hyperedges(graph, scored, model, rng)
    for name, similarity in neighbour_indices(everything.members, graph.regions).items():
        table[f"{name}, all windows"] = -mean_over_pairs(similarity, scored.members)
    for window, start in enumerate(graph.starts):
        similarities = neighbour_indices(everything.members[everything.windows == window], graph.regions)
        similarities["correlation"] = pearson(signals[start : start + graph.length])
        here = scored.windows == window
        for name, similarity in similarities.items():
            table.loc[here, f"{name}, in window"] = -mean_over_pairs(similarity, scored.members[here])
    return table


def main() -> None:
    args = experiment_parser(__doc__).parse_args()
    cohort = load_cohort(args.cohort)
    names = cohort.names(split="test", group="control")
    aucs = {}
    for seed in range(args.seeds):
        model, rng = paper_model(cohort, args, seed), np.random.default_rng(seed)
        for name in names:
            table = score_person(cohort.scan(name, already_filtered=args.already_filtered), model, rng)
            swapped = table.pop("swapped")
            aucs[seed, name] = {method: 100 * roc_auc_score(swapped, scores) for method, scores in table.items()}
    table = pd.DataFrame(aucs).T
    by_seed, by_person = table.groupby(level=0).mean(), table.groupby(level=1).mean()
    summary = {"AUC": by_seed.mean(), "SD over seeds": by_seed.std(), "95 % margin, people": 1.96 * by_person.sem()}
    print(f"{len(names)} controls, {args.seeds} seeds", pd.DataFrame(summary).round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
