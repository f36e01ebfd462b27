"""CPU time and extra memory of scoring one run alone and against controls, on one thread (Linux only).

python -m benchmarks.speed.scoring COHORT
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from benchmarks.cohort import load_cohort
from bids_brainode import NormativeModel
from bids_brainode.hyperbrain.detection import score_run
from bids_brainode.hyperbrain.model import load_model
from bids_brainode.signal.filtering import band_pass
from bids_brainode.timeseries import TimeSeries

# Regions, volumes and TR.
SIMULATED = [(400, 3000, 0.8), (1000, 300, 2.0)]


def simulate(regions: int, volumes: int, tr: float, seed: int) -> TimeSeries:
    """Noise that is smooth in space, over 17 networks."""
    rng = np.random.default_rng(0)
    coordinates = rng.uniform(-60, 60, (regions, 3))
    networks, rng = rng.integers(17, size=regions), np.random.default_rng(seed)
    local = rng.standard_normal((volumes, regions)) @ np.exp(-((cdist(coordinates, coordinates) / 15) ** 2))
    denoised = local + rng.standard_normal((volumes, 17))[:, networks]
    times = tr * np.arange(volumes)
    table = pd.DataFrame(coordinates, columns=list("xyz")).assign(region=range(regions))
    return TimeSeries.from_array(band_pass(denoised, tr), times=times, regions=table, participant="simulated")


def megabytes(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def measure(run: TimeSeries, *controls: TimeSeries) -> dict[str, object]:
    """Score once in each way, in a fresh process."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    resident, network, normative = megabytes("VmRSS"), load_model(), NormativeModel().fit(controls)
    volumes, regions = run.values.shape
    row = {"run": run.participant, "regions": regions, "volumes": volumes}
    for name, score in {
        "alone": lambda: score_run(run, network),
        "with controls": lambda: normative.score(run),
    }.items():
        started = time.process_time()
        score()
        row[f"core-seconds {name}"] = time.process_time() - started
    return row | {"extra MB": megabytes("VmHWM") - resident}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    cohort = load_cohort(parser.parse_args().cohort)
    by_duration = sorted(cohort.complete(), key=lambda name: len(cohort.series[name]) * cohort.people.tr[name])
    real = [[*map(cohort.scan, [by_duration[place], *by_duration[:3]])] for place in (len(by_duration) // 2, -1)]
    simulated = [[simulate(*case, seed) for seed in range(4)] for case in SIMULATED]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [pool.submit(measure, *runs).result() for runs in [*real, *simulated]]
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
