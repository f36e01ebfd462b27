"""BrainODE's Table 2: 3- and 5-step interpolation and extrapolation, with the three ablations.

python -m benchmarks.papers.brainode_table2 COHORT ATLAS WORK
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from benchmarks.brainode_common import cohort_parser, complete_people
from benchmarks.cohort import Cohort, load_cohort
from benchmarks.papers.brainode_fills import CUBIC, CURVES, GRID_NETWORKS, Fill, Task, Window, default_fill, rmse
from benchmarks.papers.protocol import add_training, parse_training, print_over_seeds
from bids_brainode.arrays import Floats
from bids_brainode.brainode.layers import PRESETS
from bids_brainode.signal.filtering import band_pass
from bids_brainode.signal.resampling import interpolate

PAPER = PRESETS["paper"]
GAPS = list(product(("interpolation", "extrapolation"), (3, 5)))
ABLATIONS = {
    "no position encoding": replace(PAPER, position_encoding=False),
    "no temporal graph": replace(PAPER, temporal_graph=False),
    "no spatial graph": replace(PAPER, spatial_graph=False),
}
Run = tuple[Floats, float]  # the series and its TR


def runs_of(cohort: Cohort, split: str, data: str) -> list[Run]:
    """Each region is scaled to 0-1."""
    runs = [(cohort.series[name], cohort.people.tr[name]) for name in complete_people(cohort, split)]
    runs = [(band_pass(series, tr, low_pass=0.1) if data == "filtered" else series, tr) for series, tr in runs]
    return [((series - series.min(0)) / np.ptp(series, axis=0), tr) for series, tr in runs]


def hide(run: Run, gap: tuple[str, int], rng: np.random.Generator) -> Window:
    """Hide some steps in the second half of a run, and for extrapolation drop what follows them."""
    (series, tr), (kind, steps) = run, gap
    first = rng.integers(len(series) // 2, len(series) - steps - PAPER.window // 2)
    hidden, volumes = first + np.arange(steps), np.arange(len(series))
    shown = volumes[:first] if kind == "extrapolation" else np.delete(volumes, hidden)
    return series[shown], tr * shown, tr * hidden, series[hidden]


def cropped(window: Window) -> Window:
    """The 30 samples around the gap."""
    signals, times, query_times, truth = window
    near = np.sort(np.argsort(np.abs(times - query_times.mean()))[: PAPER.window])
    return signals[near], times[near], query_times, truth


def draw(runs: list[Run], rng: np.random.Generator) -> Window:
    return cropped(hide(runs[rng.integers(len(runs))], GAPS[rng.integers(len(GAPS))], rng))


def main() -> None:
    parser = add_training(cohort_parser(__doc__), seeds=2, steps=500)
    parser.add_argument("--people", type=int, default=30, help="of the test split, and windows for validation")
    args = parse_training(parser)
    cohort, rows = load_cohort(args.cohort), []
    on_run: dict[str, Fill] = {"mean": partial(interpolate, method="mean"), "default": default_fill(args.centres)}
    for data in ("unfiltered", "filtered"):
        training, validation, test = (runs_of(cohort, split, data) for split in ("train", "validation", "test"))
        rng = np.random.default_rng(0)
        windows = [draw(validation, rng) for _ in range(args.people)]
        task = Task(data, partial(draw, training), windows, args.work, args.steps, args.tries)
        configs = {"paper preset": PAPER} | (ABLATIONS if data == "filtered" else {})
        trained = {
            **{name: task.grid_network(name, args.seeds) for name in GRID_NETWORKS},
            **task.presets(configs, args.centres, args.seeds),
        }
        for number, gap in enumerate(GAPS):
            # A curve that interpolates well extrapolates badly, so each gap has its own.
            case = {"data": data, "gap": f"{gap[0]} {gap[1]}"}
            windows = [cropped(hide(run, gap, rng)) for run in validation[: args.people]]
            own = replace(task, name=", ".join(case.values()), validation=windows)
            curves = {"cubic": CUBIC} | {kind: own.curve(kind) for kind in CURVES}
            for seed in range(args.seeds):
                places = np.random.default_rng([seed, number])
                wholes = [hide(run, gap, places) for run in test[: args.people]]
                on_window = curves | {name: fills[seed] for name, fills in trained.items()}
                errors = {name: rmse(fill, list(map(cropped, wholes))) for name, fill in on_window.items()}
                errors |= {name: rmse(fill, wholes) for name, fill in on_run.items()}
                rows += [case | {"method": name, "RMSE": error} for name, error in errors.items()]
    print_over_seeds(rows, ["data", "method"], "gap", "RMSE")


if __name__ == "__main__":
    main()
