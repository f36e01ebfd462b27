"""Check that each step gives the CPU's result on this machine's GPU, and record its speed-up over one core.

python benchmarks/gpu_check.py RESULT.json

The data are simulated. The exit code is 1 if a step disagrees, or did not really run on the GPU.
"""

import argparse
import json
import platform
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from bids_brainode import NormativeModel, TimeSeries, __version__, filter_series, group_test, reconstruct
from bids_brainode.brainode import model as brainode
from bids_brainode.errors import UsageError
from bids_brainode.hyperbrain import model as hyperbrain
from bids_brainode.hyperbrain.detection import score_run
from bids_brainode.learning.devices import CPU, choose_device, device_name, noting_devices, with_cpu_fallback
from bids_brainode.settings import BUNDLED
from bids_brainode.signal.filtering import band_pass
from bids_brainode.simulation.series import network_signals

TR, CONTROLS = 2.0, 6
# The largest difference from the CPU, in SDs of the CPU's result.
TOLERANCE = 0.01
Step = Callable[[torch.device], np.ndarray]


def steps(volumes: int, regions: int) -> Iterator[tuple[str, Step]]:
    rng = np.random.default_rng(0)
    filler = cache(lambda device: brainode.load_model(BUNDLED / "brainode.safetensors", device))
    scorer = cache(lambda device: hyperbrain.load_model(BUNDLED / "hyperbrain.safetensors", device))
    table = pd.DataFrame(rng.uniform(-60, 60, (regions, 3)), columns=list("xyz")).assign(region=range(regions))
    times, signals = TR * np.arange(volumes), network_signals(np.arange(regions) % 7, volumes, TR, rng)

    def fill(values: np.ndarray, missing: np.ndarray) -> Step:
        shown = values.copy()
        shown[missing] = np.nan
        return lambda device: reconstruct(shown, times, times, table[list("xyz")], model=filler(device)).mean[missing]

    censored = rng.random(volumes) < 0.2
    yield "filling volumes", fill(signals, censored)
    # Their solves are the worst conditioned.
    yield "filling filtered series", fill(band_pass(signals, TR), censored)
    yield "filling single cells", fill(signals, rng.random(signals.shape) < 0.05)
    run = filter_series(TimeSeries.from_array(signals, times=times, regions=table))
    yield "scoring a run", lambda device: score_run(run, scorer(device)).regions
    others = (network_signals(np.arange(regions) % 7, volumes, TR, rng) for _ in range(CONTROLS))
    controls = [filter_series(TimeSeries.from_array(each, times=times, regions=table)) for each in others]
    # The CPU's reference must serve on the card, and the card's must give the same scores.
    on_cpu = NormativeModel().fit(controls, device=CPU)

    def calibrated(model: NormativeModel, device: torch.device) -> np.ndarray:
        return model.score(run, device=device).regions["z"].to_numpy()

    yield "scoring against a reference", partial(calibrated, on_cpu)
    yield "fitting a reference", lambda device: calibrated(NormativeModel().fit(controls, device=device), device)
    people = pd.DataFrame({"group": ["control", "patient"] * (volumes // 5)})
    connectomes = rng.normal(size=(len(people), regions // 2, regions // 2))
    connectomes[1::2, :7, :7] += 0.5
    connectomes += connectomes.transpose(0, 2, 1)

    def permute(device: torch.device) -> np.ndarray:
        found = group_test(connectomes, people, fisher_z=False, device=device.type)
        return np.concatenate([found.edges["p_fwe"], found.regions["p"], found.omnibus["p"]])

    yield "permutations", permute


def measure(step: Step, device: torch.device, repeats: int) -> tuple[np.ndarray, list[float], list[str]]:
    """The result, each repeat's seconds, and where it really ran. A result on the host means the GPU has finished."""
    seconds, used = [], {}
    with noting_devices("step", used):
        for _ in range(repeats):
            start = time.perf_counter()
            result, _ = with_cpu_fallback(step, device)
            seconds.append(time.perf_counter() - start)
    return result, seconds, used["step"]


def compare(name: str, step: Step, device: torch.device, repeats: int) -> dict[str, object]:
    (expected, on_cpu, _), (found, seconds, used) = (measure(step, place, repeats) for place in (CPU, device))
    difference = float(np.abs(found - expected).max() / expected.std())
    return {
        "step": name,
        "ran_on": ", ".join(used),
        "difference": difference,
        "agrees": difference <= TOLERANCE and used == [device_name(device)],
        "cpu_seconds": min(on_cpu),
        "first_seconds": seconds[0],
        "seconds": min(seconds),
        "speed_up": min(on_cpu) / min(seconds),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this script")
    parser.add_argument("--small", action="store_true", help="tiny data, and no repeats")
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    start = time.perf_counter()
    try:
        device = choose_device(options.device)
    except UsageError as error:
        parser.exit(error.exit_code, f"{error}\n")
    machine = {"device": device_name(device), "start_up_seconds": time.perf_counter() - start}
    machine |= {"torch": torch.__version__, "system": platform.platform(), "bids-brainode": __version__}
    size, repeats = ((100, 28), 1) if options.small else ((300, 400), 3)
    rows = [compare(name, step, device, repeats) for name, step in steps(*size)]
    options.result.write_text(json.dumps(machine | {"steps": rows}, indent=2) + "\n")
    print(machine, pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format), sep="\n")
    return int(not all(row["agrees"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
