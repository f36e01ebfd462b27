"""BrainODE's Figure 3: reading sinusoids, sampled once a second, at other offsets and rates.

python -m benchmarks.papers.brainode_figure3 WORK
"""

import argparse
from functools import partial
from itertools import product

import numpy as np

from benchmarks.papers.brainode_fills import CURVES, PATCH, Fill, Task, Window, default_fill, rmse
from benchmarks.papers.protocol import add_training, parse_training, print_over_seeds
from bids_brainode.arrays import Floats
from bids_brainode.brainode.layers import PRESETS
from bids_brainode.signal.resampling import interpolate

TIMES = np.arange(float(PRESETS["paper"].window))
QUERIES = {f"offset {offset} s": TIMES[:-1] + offset for offset in (0.1, 0.2, 0.3)} | {
    f"every {name} s": np.arange(0, TIMES[-1], step) for name, step in (("2/3", 2 / 3), ("1/2", 1 / 2), ("1/3", 1 / 3))
}
BETWEEN = {case: times[np.abs(times - times.round()) > 0.01] for case, times in QUERIES.items()}


def sinusoids(query_times: Floats, rng: np.random.Generator) -> Window:
    """One sinusoid of unit variance per region, between 0.01 and 0.1 Hz."""
    hertz, phase = rng.uniform(0.01, 0.1, PATCH), rng.uniform(0, 2 * np.pi, PATCH)
    signals, truth = (2**0.5 * np.sin(2 * np.pi * hertz * times[:, None] + phase) for times in (TIMES, query_times))
    return signals, TIMES, query_times, truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--windows", type=int, default=15, help="in each test")
    args, rows, rng = parse_training(add_training(parser, seeds=2, steps=800)), [], np.random.default_rng(0)
    validation = [sinusoids(times, rng) for times in BETWEEN.values()]
    # As in the paper, training shows nothing between the samples.
    task = Task("sinusoids", partial(sinusoids, np.empty(0)), validation, args.work, args.steps, args.tries)
    fills: dict[str, list[Fill]] = {
        **{name: [partial(interpolate, method=name)] * args.seeds for name in ("mean", "linear", "spline")},
        **{kind: [task.curve(kind)] * args.seeds for kind in CURVES},
        **task.presets({"paper preset": PRESETS["paper"]}, np.full((PATCH, 3), np.nan), args.seeds),
        "default": [default_fill(None)] * args.seeds,
    }
    for seed, (case, times) in product(range(args.seeds), BETWEEN.items()):
        rng = np.random.default_rng([seed, 1, 1])
        windows = [sinusoids(times, rng) for _ in range(args.windows)]
        rows += [{"method": name, "case": case, "RMSE": rmse(own[seed], windows)} for name, own in fills.items()]
    print_over_seeds(rows, ["method"], "case", "RMSE")


if __name__ == "__main__":
    main()
