"""BrainODE's Figure 3: reading sinusoids, sampled once a second, at other offsets and rates.

python -m benchmarks.papers.brainode_figure3
"""

import argparse
from functools import partial

import numpy as np
import torch

from benchmarks.brainode_common import Window, polynomial, print_over_seeds, train_on_windows
from bids_brainode.arrays import Floats
from bids_brainode.brainode.inference import reconstruct
from bids_brainode.brainode.layers import PRESETS
from bids_brainode.signal.resampling import interpolate

REGIONS = 50
TIMES = np.arange(float(PRESETS["paper"].window))
QUERIES = {f"offset {offset} s": TIMES[:-1] + offset for offset in (0.1, 0.2, 0.3)} | {
    f"every {name} s": np.arange(0, TIMES[-1], step) for name, step in (("2/3", 2 / 3), ("1/2", 1 / 2), ("1/3", 1 / 3))
}


def sinusoids(query_times: Floats, rng: np.random.Generator) -> Window:
    """One sinusoid of unit variance per region, between 0.01 and 0.1 Hz."""
    hertz, phase = rng.uniform(0.01, 0.1, REGIONS), rng.uniform(0, 2 * np.pi, REGIONS)
    signals, truth = (2**0.5 * np.sin(2 * np.pi * hertz * times[:, None] + phase) for times in (TIMES, query_times))
    return signals, TIMES, query_times, truth


def training_window(rng: np.random.Generator) -> tuple[Window, Floats]:
    return sinusoids(TIMES, rng), np.full((REGIONS, 3), np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5000, help="training windows")
    args, rows = parser.parse_args(), []
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        paper = train_on_windows(PRESETS["paper"], partial(training_window, rng), args.steps)
        for case, query_times in QUERIES.items():
            between = query_times[np.abs(query_times - query_times.round()) > 0.01]
            errors = []
            for *shown, truth in (sinusoids(between, rng) for _ in range(10)):
                fills = {name: interpolate(*shown, name) for name in ("mean", "linear", "spline")} | {
                    "polynomial": polynomial(*shown),
                    "paper preset": reconstruct(*shown, model=paper).mean,
                    "default": reconstruct(*shown).mean,
                }
                errors.append([np.mean((fill - truth) ** 2) for fill in fills.values()])
            for name, error in zip(fills, np.sqrt(np.mean(errors, 0)), strict=True):
                rows.append({"method": name, "case": case, "RMSE": error})
    print_over_seeds(rows, ["method"], "case", "RMSE")


if __name__ == "__main__":
    main()
