"""HyperBrain's Section 3.3: regions that recur in patients' anomalous hyperedges, and the same in controls.

python -m benchmarks.papers.hyperbrain_regions COHORT WORK --atlas IMAGE [--already-filtered]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from benchmarks.cohort import load_cohort
from benchmarks.papers.hyperbrain_common import experiment_parser, paper_hypergraph, paper_model
from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.hyperbrain.detection import score_hyperedges
from bids_brainode.hyperbrain.hypergraph import NOBODY
from bids_brainode.hyperbrain.model import HyperBrain
from bids_brainode.io.atlases import read_atlas
from bids_brainode.normative.contrasts import contrast_groups
from bids_brainode.timeseries import TimeSeries

# The same for everyone, so that a longer run does not count for more.
SCORED_PER_PERSON = 1000
ALPHA = 0.05


def occurrences(scan: TimeSeries, model: HyperBrain, rng: np.random.Generator) -> Integers:
    """How often each region is in a hyperedge that the model takes for a swapped one."""
    graph = paper_hypergraph(scan)
    scored = graph.hyperedges[rng.permutation(len(graph.hyperedges))[:SCORED_PER_PERSON]]
    members = scored.members[score_hyperedges(graph, scored, model, rng) > 0]
    return np.bincount(members[members != NOBODY], minlength=graph.regions)


def frequent(totals: Integers) -> Mask:
    """Regions that occur more often than an even spread allows: binomial, with Bonferroni's correction."""
    return binom.sf(totals - 1, totals.sum(), 1 / len(totals)) < ALPHA / len(totals)


def against_controls(counts: Floats, people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The group level's own test, with the person as the unit and whichever covariates the cohort has."""
    covariates = pd.get_dummies(people.filter(["age", "sex", "mean_fd"]), drop_first=True, dtype=float)
    nuisance = covariates.fillna(covariates.mean()).to_numpy()
    described, seed = people.assign(control=people.group == "control"), int(rng.integers(2**31))
    return contrast_groups(described, nuisance, list(covariates), counts, list(map(str, range(counts.shape[1]))), seed)[
        0
    ]


def compare(counts: Floats, people: pd.DataFrame, rng: np.random.Generator) -> dict[str, float]:
    patient = (people.group != "control").to_numpy()
    patients, controls = counts[patient].sum(axis=0), counts[~patient].sum(axis=0)
    tested = against_controls(counts, people, rng)
    return {
        "occurrences per person": counts.sum(axis=1).mean(),
        "frequent in patients": frequent(patients).sum(),
        "frequent in controls": frequent(controls).sum(),
        "frequent in both": (frequent(patients) & frequent(controls)).sum(),
        "r of the two groups' counts": np.corrcoef(patients, controls)[0, 1],
        "regions with p < 0.05": (tested.p < ALPHA).sum(),
        "regions with p_fwe < 0.05": (tested.p_fwe < ALPHA).sum(),
        "smallest p_fwe": tested.p_fwe.min(),
        "person AUC": roc_auc_score(patient, counts.sum(axis=1)),
    }


def most_frequent(counts: Floats, people: pd.DataFrame, centres: Floats) -> pd.DataFrame:
    """Each region's place, its count per person in both groups, and its test. The patients' highest come first."""
    patient = (people.group != "control").to_numpy()
    table = pd.DataFrame(centres.round(), columns=["x", "y", "z"])
    table["patients"], table["controls"] = counts[patient].mean(axis=0), counts[~patient].mean(axis=0)
    table = table.join(against_controls(counts, people, np.random.default_rng(0)))
    return table.set_axis(table.index + 1).sort_values("patients", ascending=False)


def main() -> None:
    parser = experiment_parser(__doc__)
    parser.add_argument("--atlas", type=Path, required=True, help="the label image of the cohort's regions")
    args = parser.parse_args()
    cohort = load_cohort(args.cohort)
    people = cohort.people.loc[cohort.complete()].query("split != 'train'")
    scans = [cohort.scan(name, already_filtered=args.already_filtered) for name in people.index]
    counts, figures = [], {}
    for seed in range(args.seeds):
        model, rng = paper_model(cohort, args, seed), np.random.default_rng(seed)
        counts.append(np.array([occurrences(scan, model, rng) for scan in scans]))
        figures[f"seed {seed}"] = compare(counts[-1], people, rng)
    print(people.group.value_counts().to_dict(), pd.DataFrame(figures).round(3).to_string(), sep="\n")
    regions = most_frequent(np.mean(counts, axis=0), people, read_atlas(args.atlas).coordinates).round(3)
    print("Averaged over seeds, the most frequent:", regions.head(10).to_string(), sep="\n")
    print("and the most different:", regions.nsmallest(3, "p_fwe").to_string(), sep="\n")


if __name__ == "__main__":
    main()
