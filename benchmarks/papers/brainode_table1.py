"""BrainODE's Table 1: does classification recover after lost volumes and mismatched sampling?

python -m benchmarks.papers.brainode_table1 COHORT ATLAS WORK
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.brainode_common import cohort_parser, complete_people
from benchmarks.cohort import Cohort, load_cohort
from benchmarks.papers.brainode_classifiers import NETWORKS, SETTINGS, STRIDE, People, Setting, classify
from benchmarks.papers.brainode_fills import GRID_NETWORKS, Fill, Task, Window, default_fill, standardised
from benchmarks.papers.protocol import add_training, choose, parse_training, place, print_over_seeds, stored
from bids_brainode.arrays import Floats, Mask
from bids_brainode.learning.loop import Schedule
from bids_brainode.signal.filtering import band_pass
from bids_brainode.signal.resampling import interpolate
from bids_brainode.stats.design import Factor, tidy
from bids_brainode.stats.prediction import auc, make_target, predict

SPLITS = ("train", "validation", "test")
VOLUMES = 12 * STRIDE  # FBNetGen reads the start of each run; a shorter run is padded with zeros
RIDGE = "--predict"


def lose(cohort: Cohort, name: str, rng: np.random.Generator) -> Window:
    """Halve the rate of a fifth of the runs, and lose a fifth of each run's volumes."""
    series = cohort.series[name]
    volumes = np.arange(len(series))
    kept = (rng.random(len(series)) > 0.2) & (volumes % (2 if rng.random() < 0.2 else 1) == 0)
    times = cohort.people.tr[name] * volumes
    return series[kept], times[kept], times[~kept], series[~kept]


def repair_task(cohort: Cohort, args: argparse.Namespace) -> Task:
    training, rng = complete_people(cohort, "train"), np.random.default_rng(0)
    validation = [standardised(lose(cohort, name, rng)) for name in complete_people(cohort, "validation")[:20]]

    def draw(rng: np.random.Generator) -> Window:
        return lose(cohort, training[rng.integers(len(training))], rng)

    return Task("losses", draw, validation, args.work, args.steps, args.tries)


def repairs(task: Task, centres: Floats, seeds: int) -> dict[str, list[Fill]]:
    """Each repair's fill for each seed."""
    return {
        "polynomial": [task.curve("polynomial")] * seeds,
        **{name: task.grid_network(name, seeds) for name in GRID_NETWORKS},
        "mean": [partial(interpolate, method="mean")] * seeds,
        "BrainODE": [default_fill(centres)] * seeds,
    }


def repaired(windows: list[Window], fill: Fill, path: Path) -> list[Floats]:
    values = stored(path, lambda: np.vstack([fill(*window[:3]) for window in windows], dtype=np.float32))
    fills = np.split(values, np.cumsum([len(window[2]) for window in windows])[:-1])
    return [
        np.vstack([signals, own])[np.argsort(np.append(times, query_times))]
        for (signals, times, query_times, _), own in zip(windows, fills, strict=True)
    ]


def as_people(runs: list[Floats], table: pd.DataFrame) -> People:
    """Band-pass each run, as the app does after its repair."""
    regions = runs[0].shape[1]
    connectomes, series = (np.zeros((len(runs), regions, size), np.float32) for size in (regions, VOLUMES))
    for row, (run, tr) in enumerate(zip(runs, table.tr, strict=True)):
        signals = band_pass(run, tr)
        connectomes[row], series[row, :, : len(run)] = np.corrcoef(signals.T), (signals / signals.std(0))[:VOLUMES].T
    return People(connectomes, series, (table.group != "control").to_numpy(), table.split.to_numpy(str))


def ridge(people: People) -> Floats:
    """The test people's scores from the model of `--predict`. Like the networks, it knows no covariates."""
    used = people.split != "validation"
    table = tidy(pd.DataFrame({"group": np.where(people.patient[used], "patient", "control")}), ["group"])
    target, test = make_target(table, Factor("group", "patient", "control"), [], []), people.split[used] == "test"
    result = predict(people.connectomes[used], "tangent", target, folds=test.astype(int), permutations=1)
    return result.scores.predicted.to_numpy()[test] - 0.5


def print_intervals(scores: dict[tuple[str, str], list[Floats]], patient: Mask) -> None:
    """Resample the test people, the same for every cell, and average each cell's AUC over the seeds."""
    rng = np.random.default_rng(0)
    drawn = [rng.choice(group, (len(group), 2000)) for group in (np.flatnonzero(patient), np.flatnonzero(~patient))]
    rows = np.column_stack([np.arange(len(patient)), np.vstack(drawn)])
    aucs = pd.DataFrame(
        {cell: 100 * np.mean([auc(patient[rows], own[rows]) for own in seeds], 0) for cell, seeds in scores.items()}
    )
    networks = aucs.drop(columns=RIDGE, level=1).T.groupby(level=0, sort=False).mean().T
    by_model = {"networks": networks, RIDGE: aucs.xs(RIDGE, axis=1, level=1)}
    by_data = {"nothing lost": aucs["nothing lost"], "all rows": aucs.T.groupby(level=1, sort=False).mean().T}
    tables = {
        "AUC (%)": by_model,
        "BrainODE's lead": {name: own.rsub(own["BrainODE"], axis=0) for name, own in by_model.items()},
        "AUC (%) by classifier": by_data,
        f"Lead over {RIDGE}": {name: own.sub(own[RIDGE], axis=0) for name, own in by_data.items()},
    }
    for title, columns in tables.items():
        cells = pd.DataFrame({name: own.apply(interval) for name, own in columns.items()})
        print(f"\n{title}, with 95 % intervals over people\n{cells.to_string()}")


def interval(values: pd.Series) -> str:
    """The first value, and the range of the resampled ones that follow it."""
    low, high = values.iloc[1:].quantile([0.025, 0.975])
    return f"{values.iloc[0]:.1f} ({low:.1f} to {high:.1f})"


def parser(description: str) -> argparse.ArgumentParser:
    return add_training(cohort_parser(description), seeds=2, steps=1000)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=15, help="of each classifier")
    args = parse_training(options)
    cohort = load_cohort(args.cohort)
    table = cohort.people.loc[[name for split in SPLITS for name in complete_people(cohort, split)]]
    print(", ".join(f"{(table.split == split).sum()} people in {split}" for split in SPLITS))
    whole = as_people([cohort.series[name] for name in table.index], table)
    validation, test = whole.split == "validation", whole.split == "test"

    def logits(
        name: str, setting: Setting, repair: str = "nothing lost", people: People = whole, seed: int = 0
    ) -> Floats:
        path = place(args.work, repair, args.steps, name, setting, args.epochs, seed)
        return stored(path, partial(classify, name, setting, people, Schedule(args.epochs, seed=seed), path))

    def validation_error(name: str, setting: Setting) -> float:
        return 1 - float(auc(whole.patient[validation], logits(name, setting)[validation]))

    chosen = {name: choose(name, SETTINGS[name][: args.tries], partial(validation_error, name)) for name in NETWORKS}
    fills = repairs(repair_task(cohort, args), args.centres, args.seeds)
    scores: dict[tuple[str, str], list[Floats]] = {}
    rows, errors, edges = [], [], np.triu_indices(whole.connectomes.shape[1], 1)
    for seed, repair in product(range(args.seeds), ["nothing lost", "none", *fills]):
        rng, path = np.random.default_rng([1, seed]), place(args.work, repair, args.steps, seed)
        windows = [lose(cohort, name, rng) for name in table.index]
        if repair in fills:
            people = as_people(repaired(windows, fills[repair][seed], path), table)
        else:
            people = as_people([window[0] for window in windows], table) if repair == "none" else whole
        error = np.sqrt(np.mean((people.connectomes[test] - whole.connectomes[test])[:, *edges] ** 2))
        errors.append({"repair": repair, "people": "test", "RMSE of r": error})
        found = {name: logits(name, setting, repair, people, seed)[test] for name, setting in chosen.items()}
        found[RIDGE] = stored(place(args.work, path.name, "ridge"), partial(ridge, people))
        for name, own in found.items():
            scores.setdefault((repair, name), []).append(own)
            figures = {
                "AUC (%)": auc(whole.patient[test], own),
                "accuracy (%)": np.mean((own > 0) == whole.patient[test]),
            }
            rows.append({"repair": repair, "classifier": name} | {key: 100 * value for key, value in figures.items()})
    for figure in ("AUC (%)", "accuracy (%)"):
        print_over_seeds(rows, ["repair"], "classifier", figure, 1)
    print_over_seeds(errors, ["repair"], "people", "RMSE of r")
    print_intervals(scores, whole.patient[test])


if __name__ == "__main__":
    main()
