"""BrainODE's Table 2: 3- and 5-step interpolation and extrapolation, with the three ablations.

python -m benchmarks.papers.brainode_table2 COHORT ATLAS
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.brainode_common import (
    Fill,
    Window,
    cohort_parser,
    complete_people,
    polynomial,
    print_over_seeds,
    standardised,
    train_on_windows,
)
from benchmarks.cohort import load_cohort
from bids_brainode.arrays import Floats
from bids_brainode.brainode.inference import reconstruct
from bids_brainode.brainode.layers import PRESETS
from bids_brainode.brainode.model import BrainODE
from bids_brainode.signal.filtering import band_pass
from bids_brainode.signal.resampling import interpolate

PAPER = PRESETS["paper"]
TASKS = list(product(("interpolation", "extrapolation"), (3, 5)))
ABLATIONS = {
    "no position encoding": replace(PAPER, position_encoding=False),
    "no temporal graph": replace(PAPER, temporal_graph=False),
    "no spatial graph": replace(PAPER, spatial_graph=False),
}
PATCH = 32  # neighbouring regions in each training step, to keep it cheap
Run = tuple[Floats, float]  # the series and its TR


def hide(run: Run, task: tuple[str, int], rng: np.random.Generator) -> tuple[Window, Window]:
    """Hide some steps in the second half of a run. Return the paper's window around them, and the whole run."""
    (series, tr), (kind, steps) = run, task
    first = rng.integers(len(series) // 2, len(series) - steps - PAPER.window // 2)
    hidden, volumes = first + np.arange(steps), np.arange(len(series))
    shown = volumes[:first] if kind == "extrapolation" else np.delete(volumes, hidden)
    near = np.sort(shown[np.argsort(np.abs(shown - hidden.mean()))[: PAPER.window]])
    window, whole = ((series[rows], tr * rows, tr * hidden, series[hidden]) for rows in (near, shown))
    return window, whole


class Recurrent(nn.Module):
    """A bidirectional GRU that all regions share. It reads each sample, and whether it is missing."""

    def __init__(self) -> None:
        super().__init__()
        self.gru, self.readout = nn.GRU(2, 16, bidirectional=True), nn.Linear(32, 1)

    def forward(self, signals: Floats, times: Floats, query_times: Floats) -> Tensor:
        shown = np.isin(np.union1d(times, query_times), times)
        inputs = np.zeros((len(shown), signals.shape[1], 2), np.float32)
        inputs[shown, :, 0], inputs[~shown, :, 1] = signals, 1
        return self.readout(self.gru(torch.tensor(inputs))[0])[torch.tensor(~shown), :, 0]

    @torch.no_grad()
    def fill(self, signals: Floats, times: Floats, query_times: Floats) -> Floats:
        centre, scale = signals.mean(0), signals.std(0)
        return centre + scale * self((signals - centre) / scale, times, query_times).numpy()


def trained_fills(runs: list[Run], centres: Floats, steps: int, seed: int, *, ablate: bool) -> dict[str, Fill]:
    def draw(rng: np.random.Generator) -> tuple[Window, Floats]:
        series, tr = runs[rng.integers(len(runs))]
        patch = np.argsort(np.linalg.norm(centres - rng.choice(centres), axis=1))[:PATCH]
        return hide((series[:, patch], tr), TASKS[rng.integers(len(TASKS))], rng)[0], centres[patch]

    def draw_whole(rng: np.random.Generator) -> tuple[Window, Floats]:
        """As in the paper, BrainODE learns to reproduce the samples that it is shown as well."""
        (signals, times, hidden, truth), patch_centres = draw(rng)
        return (signals, times, np.append(times, hidden), np.vstack([signals, truth])), patch_centres

    torch.manual_seed(seed)
    network, rng = Recurrent(), np.random.default_rng(seed)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(steps):
        *shown, truth = standardised(draw(rng)[0])
        optimiser.zero_grad()
        (network(*shown) - torch.tensor(truth)).square().mean().backward()
        optimiser.step()
    fills: dict[str, Fill] = {"RNN": network.fill}
    for name, config in ({"paper preset": PAPER} | (ABLATIONS if ablate else {})).items():
        torch.manual_seed(seed)
        model = train_on_windows(config, partial(draw_whole, np.random.default_rng(seed)), steps)
        fills[name] = brainode(model, centres)
    return fills


def brainode(model: BrainODE | None, centres: Floats) -> Fill:
    return lambda *run: reconstruct(*run, centres, model=model).mean


def main() -> None:
    parser = cohort_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4000, help="training windows per model")
    parser.add_argument("--people", type=int, default=30, help="of the test split")
    args = parser.parse_args()
    cohort, rows = load_cohort(args.cohort), []

    def runs_of(split: str, data: str) -> list[Run]:
        runs = [(cohort.series[name], cohort.people.tr[name]) for name in complete_people(cohort, split)]
        runs = [(band_pass(series, tr, low_pass=0.1) if data == "filtered" else series, tr) for series, tr in runs]
        return [((series - series.min(0)) / np.ptp(series, axis=0), tr) for series, tr in runs]

    for data, seed in product(("filtered", "unfiltered"), range(args.seeds)):
        on_run = {"mean": partial(interpolate, method="mean"), "default": brainode(None, args.centres)}
        trained = trained_fills(runs_of("train", data), args.centres, args.steps, seed, ablate=data == "filtered")
        on_window = {"polynomial": polynomial} | trained
        rng, runs = np.random.default_rng(seed), runs_of("test", data)[: args.people]
        for task in TASKS:
            windows, wholes = zip(*(hide(run, task, rng) for run in runs), strict=True)
            for name, fill in (on_window | on_run).items():
                errors = [fill(*shown) - truth for *shown, truth in (wholes if name in on_run else windows)]
                error = np.sqrt(np.mean(np.square(errors)))
                rows.append({"data": data, "method": name, "task": f"{task[0]} {task[1]}", "RMSE": error})
    print_over_seeds(rows, ["data", "method"], "task", "RMSE")


if __name__ == "__main__":
    main()
