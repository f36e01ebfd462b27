"""Time the edge test beside nilearn's `permuted_ols`, or measure its peak memory, on random connectomes.

python -m benchmarks.speed.group [--people 500] [--regions 300] [--permutations 5000] [--nprocs 1] [--covariates]
python -m benchmarks.speed.group --people 5000 --memory

nilearn's time grows in step with its permutations, so --nilearn-permutations can time fewer and scale them up.
"""

import argparse
import resource
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from nilearn.mass_univariate import permuted_ols
from threadpoolctl import threadpool_limits

from bids_brainode import group_test


def timed(work: Callable[[], object]) -> np.ndarray:
    """Seconds by the wall clock, and of CPU time."""
    start = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"people": 500, "regions": 300, "permutations": 5000, "nprocs": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--nilearn-permutations", type=int)
    parser.add_argument("--covariates", action="store_true", help="adjust for age, sex and motion")
    parser.add_argument("--memory", action="store_true")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    connectomes = np.empty((args.people, args.regions, args.regions), np.float32)
    for own in connectomes:
        own[:] = np.corrcoef(rng.normal(size=(args.regions, 100)))
    people = pd.DataFrame(rng.normal(size=(args.people, 3)), columns=["age", "sex", "mean_fd"])
    people = people.assign(sex=1.0 * (people.sex > 0), group=np.resize(["control", "patient"], args.people))
    covariates = ["age", "sex", "mean_fd"] * args.covariates
    regions = pd.DataFrame({"network": np.arange(args.regions) % 7})

    def ours(**options: object) -> np.ndarray:
        options |= {"regions": regions, "permutations": args.permutations, "nprocs": args.nprocs}
        return timed(lambda: group_test(connectomes, people, "group", covariates, **options))

    print("All five levels (wall, CPU):", ours().round(1), flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Peak memory: {peak:.2f} GB, of which the connectomes are {connectomes.nbytes / 1e9:.2f}")
    if args.memory:
        return
    edge_test = ours(levels=["edges"])
    edges = np.arctanh(connectomes[:, *np.triu_indices(args.regions, 1)], dtype=float)
    tested, confounds = (people[["group"]] == "patient").to_numpy(float), people[covariates].to_numpy()

    def nilearn(count: int) -> np.ndarray:
        # Threads of BLAS rather than processes, so that its CPU time is counted.
        with threadpool_limits(args.nprocs):
            return timed(lambda: permuted_ols(tested, edges, confounds if covariates else None, n_perm=count))

    count, setup = args.nilearn_permutations or args.permutations, nilearn(0)
    theirs = setup + (nilearn(count) - setup) * args.permutations / count
    print("Edges:", edge_test.round(1), "nilearn:", theirs.round(1), "ratio:", (theirs / edge_test).round(1))


if __name__ == "__main__":
    main()
