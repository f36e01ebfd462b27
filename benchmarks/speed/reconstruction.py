"""Core-seconds and extra memory of `reconstruct` and the self-check, after imports, on simulated runs.

python -m benchmarks.speed.reconstruction
"""

import argparse
import resource
import time
from collections.abc import Callable
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch

from bids_brainode.brainode.inference import reconstruct, self_check
from bids_brainode.brainode.model import load_model
from bids_brainode.settings import BUNDLED

CASES = [
    (300, 400, "volumes"),
    (3000, 400, "volumes"),
    (300, 1000, "volumes"),
    (300, 400, "cells"),
    (300, 400, "own clocks"),
]


def core_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(volumes: int, regions: int, missing: str) -> dict[str, object]:
    """A fifth of the volumes or of the cells are missing; with own clocks, every sample is off the grid as well."""
    torch.set_num_threads(1)
    model, rng = load_model(BUNDLED / "brainode.safetensors", torch.device("cpu")), np.random.default_rng(0)
    signals, times, centres = (
        rng.normal(size=(volumes, regions)),
        2.0 * np.arange(volumes),
        rng.normal(0, 40, (regions, 3)),
    )
    signals[rng.random(signals.shape if missing == "cells" else volumes) < 0.2] = np.nan
    clocks = times[:, None] + rng.uniform(0, 1.9, regions) if missing == "own clocks" else times
    before = peak_megabytes()
    row: dict[str, object] = {"volumes": volumes, "regions": regions, "missing": missing}
    row["reconstruct, s"] = core_seconds(lambda: reconstruct(signals, clocks, times, centres, model=model))
    if missing == "volumes":
        row["self-check, s"] = core_seconds(lambda: self_check(signals, times, centres, model=model, seed=0))
    return row | {"extra MB": round(peak_megabytes() - before)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, nargs="+", choices=range(len(CASES)), default=range(len(CASES)))
    cases = [CASES[number] for number in parser.parse_args().cases]
    # A process per case, because a process's peak memory never falls.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print(pd.DataFrame(pool.starmap(measure, cases, chunksize=1)).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
