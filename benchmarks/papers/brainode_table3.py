"""BrainODE's Table 3: the CPU time that each method takes to repair the test runs after Table 1's losses.

python -m benchmarks.papers.brainode_table3 COHORT ATLAS WORK

With Table 1's WORK folder, nothing is trained again.
"""

import time

import numpy as np

from benchmarks.brainode_common import complete_people
from benchmarks.cohort import load_cohort
from benchmarks.papers.brainode_fills import Fill, Preset, rmse, standardised
from benchmarks.papers.brainode_table1 import lose, parser, repair_task, repairs
from benchmarks.papers.protocol import parse_training, print_over_seeds
from bids_brainode.brainode.layers import PRESETS


def main() -> None:
    args, rows = parse_training(parser(__doc__)), []
    cohort = load_cohort(args.cohort)
    task = repair_task(cohort, args)
    fills: dict[str, list[Fill]] = {kind: [task.curve(kind)] * args.seeds for kind in ("exponential", "logarithmic")}
    fills |= repairs(task, args.centres, args.seeds)
    fills["paper preset, untrained"] = [Preset(PRESETS["paper"], args.centres).eval().fill] * args.seeds
    for seed in range(args.seeds):
        rng = np.random.default_rng([2, seed])
        windows = [lose(cohort, name, rng) for name in complete_people(cohort, "test")]
        scaled = list(map(standardised, windows))
        for name, own in fills.items():
            rmse(own[seed], scaled[:1])  # loads what is loaded once
            start = time.process_time()
            figures = {"RMSE in SDs": rmse(own[seed], scaled), "seconds": time.process_time() - start}
            rows += [{"method": name, "figure": figure, "value": value} for figure, value in figures.items()]
    print_over_seeds(rows, ["method"], "figure", "value", 3)


if __name__ == "__main__":
    main()
