"""False findings between groups that differ only in their amount of data, with and without the adjustment.

python -m benchmarks.accuracy.unequal_data COHORT [--studies 20] [--regions 50] [--plant 0] [--designs length ...]

The people whose runs have `--volumes` are labelled at random, and most patients lose data.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohort import load_cohort
from bids_brainode import connectome, group_test
from bids_brainode.measures.summaries import MeanConnectome
from bids_brainode.signal.filtering import band_pass
from bids_brainode.stats import prediction
from bids_brainode.stats.amounts import amounts_of, differing
from bids_brainode.stats.design import Factor, tidy
from bids_brainode.stats.edges import as_features
from bids_brainode.timeseries import Quality

# What may be done to a person's run, and how often that happens to a control and to a patient.
DESIGNS = {
    "equal": {"whole": (1, 1)},
    "length": {"whole": (0.8, 0.2), "50%": (0.2, 0.8)},
    "graded": {"whole": (0.4, 0.05), "70%": (0.3, 0.15), "50%": (0.15, 0.3), "35%": (0.1, 0.2), "25%": (0.05, 0.3)},
    "middle": {"whole": (0.4, 0.1), "50%": (0.2, 0.8), "25%": (0.4, 0.1)},
    "censored": {"whole": (0.8, 0.2), "censored": (0.2, 0.8)},
    "tr": {"whole": (0.8, 0.2), "slow": (0.2, 0.8)},
    "runs": {"50%": (0.8, 0.2), "twice": (0.2, 0.8)},
    "regions": {"whole": (1, 0), "lacking": (0, 1)},
}
SHUFFLES = 199


def runs_of(values: np.ndarray, tr: float, change: str) -> list[tuple[np.ndarray, Quality]]:
    """Make a person's unfiltered runs after this `change`."""
    volumes = np.arange(len(values))
    kept = volumes % 12 >= 4 if change == "censored" else volumes >= 0
    values = np.column_stack([np.interp(volumes, volumes[kept], region[kept]) for region in values.T])
    if change == "lacking":
        values[:, ::5] = 0
    if change == "slow":
        values, tr = values[::2], 2 * tr
    if change.endswith("%"):
        values = values[: len(values) * int(change[:-1]) // 100]
    parts = np.array_split(values, 2 if change == "twice" else 1)
    return [(part, Quality(len(part), tr, seconds_kept=len(part) * tr * kept.mean())) for part in parts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--studies", type=int, default=20)
    parser.add_argument("--volumes", type=int, default=296)
    parser.add_argument("--regions", type=int, default=50)
    parser.add_argument("--plant", type=float, default=0, help="add a shared signal of this SD to four patient regions")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--kinds", nargs="+", default=["pearson", "broadband", "partial", "tangent"])
    args = parser.parse_args()
    prediction.BOOTSTRAPS = 1
    cohort = load_cohort(args.cohort)
    names = [name for name, run in cohort.series.items() if len(run) == args.volumes and (run.std(0) > 0).all()]

    @cache
    def measured(name: str, change: str, kind: str, planted: bool) -> tuple[np.ndarray, list[Quality]]:
        values = cohort.series[name]
        values = values[:, np.linspace(0, values.shape[1] - 1, args.regions).astype(int)]
        values = (values - values.mean(0)) / values.std(0)
        if planted:
            shared = band_pass(
                np.random.default_rng(names.index(name)).normal(size=(args.volumes, 1)), cohort.people.tr[name]
            )
            values[:, 1:5] += args.plant * shared / shared.std()
        runs = runs_of(values, cohort.people.tr[name], change.removesuffix(" alike"))
        options = {"given": [str(n + 1) for n in range(args.regions) if n % 5]} if change.endswith("alike") else {}
        mean = MeanConnectome(args.regions, args.regions)
        for run, quality in runs:
            series = run if kind == "broadband" else band_pass(run, quality.tr)
            mean.add(connectome(series, kind, tr=quality.tr, **options).to_numpy(), quality.seconds_kept)
        return mean.result(), [quality for _, quality in runs]

    def study(design: str, kind: str, adjusted: bool, seed: int) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        is_patient = rng.permutation(len(names)) % 2
        odds = np.array(list(DESIGNS[design].values()))
        changes = [rng.choice(list(DESIGNS[design]), p=odds[:, side]) for side in is_patient]
        if (design, kind, adjusted) == ("regions", "partial", True):
            changes = [f"{change} alike" for change in changes]
        stored = "pearson" if kind == "tangent" else kind
        visits = [
            measured(name, change, stored, bool(side and args.plant))
            for name, change, side in zip(names, changes, is_patient, strict=True)
        ]
        data = np.array([matrix for matrix, _ in visits])
        people = pd.DataFrame({"group": np.where(is_patient, "patient", "control")})
        amounts = differing(amounts_of([runs for _, runs in visits], kind if adjusted else "pearson"), people[[]])
        people = people.join(amounts)
        result = group_test(
            as_features(data, kind).data,
            people,
            "group",
            list(amounts),
            levels=["omnibus"],
            fisher_z=kind != "tangent",
            permutations=SHUFFLES,
        )
        target = prediction.make_target(tidy(people, people), Factor("group", "patient", "control"), list(amounts), [])
        predicted = prediction.predict(data, kind, target, permutations=SHUFFLES).summary.iloc[0]
        p = {"edges": result.edges.p_fwe.min(), "omnibus": result.omnibus.p_fwe.min(), "prediction": predicted.p}
        return {name: int(value < 0.05) for name, value in p.items()} | {"AUC": predicted.value / args.studies}

    print(f"Of {args.studies} studies of {len(names)} people, those with a finding; and the mean AUC")
    for design in args.designs:
        for kind in args.kinds:
            for adjusted in [False, True] if kind in ("partial", "tangent") else [False]:
                counts = pd.DataFrame([study(design, kind, adjusted, seed) for seed in range(args.studies)]).sum()
                print(design, kind, "adjusted" if adjusted else "plain", counts.round(2).to_dict(), flush=True)


if __name__ == "__main__":
    main()
