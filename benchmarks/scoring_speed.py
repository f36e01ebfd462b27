"""CPU time and extra memory of scoring one run with HyperBrain, on one thread and after imports (Linux only).

python benchmarks/scoring_speed.py COHORT
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cohort import load_cohort
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from bids_brainode.hyperbrain.detection import score_run
from bids_brainode.hyperbrain.model import load_model
from bids_brainode.settings import BUNDLED
from bids_brainode.signal.filtering import band_pass
from bids_brainode.timeseries import TimeSeries

# Regions, volumes and TR.
SIMULATED = [(400, 300, 2.0), (400, 3000, 0.8), (1000, 300, 2.0)]


def simulate(regions: int, volumes: int, tr: float) -> TimeSeries:
    """Noise that is smooth in space, over 17 networks."""
    rng = np.random.default_rng(0)
    coordinates = rng.uniform(-60, 60, (regions, 3))
    local = rng.standard_normal((volumes, regions)) @ np.exp(-((cdist(coordinates, coordinates) / 15) ** 2))
    denoised = local + rng.standard_normal((volumes, 17))[:, rng.integers(17, size=regions)]
    times = tr * np.arange(volumes)
    table = pd.DataFrame(coordinates, columns=list("xyz")).assign(region=range(regions))
    return TimeSeries.from_array(band_pass(denoised, tr), times=times, regions=table, participant="simulated")


def megabytes(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def measure(scan: TimeSeries, weights: Path) -> dict[str, object]:
    """Score once, as the first thing that a fresh process does."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    model = load_model(weights, torch.device("cpu"))
    resident, started = megabytes("VmRSS"), time.process_time()
    score_run(scan, model, seed=0)
    seconds = time.process_time() - started
    volumes, regions = scan.values.shape
    peak = megabytes("VmHWM") - resident
    return {"run": scan.participant, "regions": regions, "volumes": volumes, "core-seconds": seconds, "extra MB": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--weights", type=Path, default=BUNDLED / "hyperbrain.safetensors")
    args = parser.parse_args()
    cohort = load_cohort(args.cohort)
    by_duration = sorted(cohort.names(), key=lambda name: len(cohort.series[name]) * cohort.people.tr[name])
    median_and_longest = [by_duration[len(by_duration) // 2], by_duration[-1]]
    scans = [*map(cohort.scan, median_and_longest), *(simulate(*case) for case in SIMULATED)]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [pool.submit(measure, scan, args.weights).result() for scan in scans]
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
