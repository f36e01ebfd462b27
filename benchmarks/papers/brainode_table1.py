"""The question of BrainODE's Table 1: does classification recover after lost volumes and mismatched sampling?

python -m benchmarks.papers.brainode_table1 COHORT ATLAS
"""

from collections import defaultdict

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, roc_auc_score

from benchmarks.brainode_common import cohort_parser, complete_people, edges, polynomial, print_over_seeds
from benchmarks.cohort import load_cohort
from bids_brainode.arrays import Floats
from bids_brainode.brainode.inference import reconstruct
from bids_brainode.signal.resampling import interpolate


def connectomes(series: Floats, tr: float, centres: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """Halve the rate of a fifth of the runs, lose a fifth of each run's volumes, and repair that in each way."""
    times = tr * np.arange(len(series))
    kept = (rng.random(len(series)) > 0.2) & (np.arange(len(series)) % (2 if rng.random() < 0.2 else 1) == 0)
    shown = series[kept], times[kept], times[~kept]
    fills = {name: interpolate(*shown, name) for name in ("mean", "spline")}
    fills |= {"polynomial": polynomial(*shown), "default": reconstruct(*shown, centres).mean}
    found = {"nothing lost": edges(series, tr), "gaps closed up": edges(series[kept], tr)}
    for name, fill in fills.items():
        filled = series.copy()
        filled[~kept] = fill
        found[name] = edges(filled, tr)
    return found


def main() -> None:
    parser = cohort_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    cohort, rows = load_cohort(args.cohort), []
    training = complete_people(cohort, "train")
    names = training + complete_people(cohort, "validation") + complete_people(cohort, "test")
    patient, cut = (cohort.people.group[names] != "control").to_numpy(), len(training)
    print(f"Fitted on {cut} people and scored on {len(names) - cut}.")
    for seed in range(args.seeds):
        rng, features = np.random.default_rng(seed), defaultdict(list)
        for name in names:
            for method, found in connectomes(cohort.series[name], cohort.people.tr[name], args.centres, rng).items():
                features[method].append(found.astype(np.float32))
        for method, table in features.items():
            classifier = LogisticRegression(max_iter=500).fit(table[:cut], patient[:cut])
            scores = classifier.decision_function(table[cut:])
            figures = {
                "AUC": roc_auc_score(patient[cut:], scores),
                "accuracy": accuracy_score(patient[cut:], scores > 0),
                "RMSE of r": np.sqrt(np.mean(np.subtract(table, features["nothing lost"])[cut:] ** 2)),
            }
            rows += [{"method": method, "figure": figure, "value": value} for figure, value in figures.items()]
    print_over_seeds(rows, ["method"], "figure", "value")


if __name__ == "__main__":
    main()
