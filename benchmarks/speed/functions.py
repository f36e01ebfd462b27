"""How the time and memory of the public functions grow with the job, on one core, after imports.

python -m benchmarks.speed.functions

Each size is ten times the usual in one respect. Memory is NumPy's peak, so PyTorch's is left out: `reconstruction`,
`scoring` and `group` measure that. The norms have a control for every ten people.
"""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bids_brainode import (
    NormativeModel,
    TimeSeries,
    connectome,
    denoise,
    filter_series,
    group_test,
    harmonize,
    reconstruct,
)
from bids_brainode.simulation.series import confounds_table, network_signals


def steps(volumes, regions, people):
    rng = np.random.default_rng(0)
    raw = TimeSeries.from_array(network_signals(np.arange(regions) % 7, volumes, 2.0, rng), 2.0)
    confounds = confounds_table(volumes, 2.0, volumes // 20, rng)
    denoised = denoise(raw, confounds)
    filled = reconstruct(denoised, method="linear")
    filtered = filter_series(filled)
    edges = rng.normal(size=(people, regions * (regions - 1) // 2))
    table = pd.DataFrame({"site": np.resize(list("ABCD"), people), "age": rng.uniform(20, 60, people)})
    families = np.arange(people) // 2
    return {
        "denoise": partial(denoise, raw, confounds),
        "reconstruct, spline": partial(reconstruct, denoised, method="spline"),
        "filter_series": partial(filter_series, filled),
        "connectome, pearson": partial(connectome, filtered),
        "connectome, partial": partial(connectome, filtered, "partial"),
        "connectome, broadband": partial(connectome, denoised, "broadband"),
        "harmonize": partial(harmonize, edges, table, covariates=["age"]),
        "group_test, families": partial(group_test, edges, table, "age", families=families, permutations=1000),
    } | norm_steps(volumes, regions, max(4, people // 10), rng)


def norm_steps(volumes, regions, controls, rng):
    """Each needs those before it to have run."""

    def scan():
        return filter_series(TimeSeries.from_array(network_signals(np.arange(regions) % 7, volumes, 2.0, rng), 2.0))

    baselines, later = ([scan() for _ in range(controls)] for _ in range(2))
    model = NormativeModel()
    return {
        "NormativeModel.fit": partial(model.fit, baselines, device="cpu"),
        "score": partial(model.score, scan(), device="cpu"),
        "fit_change": partial(model.fit_change, baselines, later),
        "score_change": partial(model.score_change, scan(), scan()),
    }


def cost(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    start = time.process_time()
    work()
    return f"{1000 * (time.process_time() - start):.0f} ms, {peak / 1e6:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"volumes": 300, "regions": 100, "people": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    usual = vars(parser.parse_args())
    sizes = {"usual": usual} | {f"10 x {name}": usual | {name: 10 * size} for name, size in usual.items()}
    with threadpool_limits(1):
        costs = {title: {name: cost(work) for name, work in steps(**size).items()} for title, size in sizes.items()}
    print(pd.DataFrame(costs).to_string())


if __name__ == "__main__":
    main()
