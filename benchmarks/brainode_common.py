"""What the BrainODE benchmarks share."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.cohort import Cohort
from bids_brainode.arrays import Floats, Mask
from bids_brainode.brainode.layers import Config
from bids_brainode.brainode.model import BrainODE
from bids_brainode.brainode.segments import split_run
from bids_brainode.io.atlases import read_atlas
from bids_brainode.signal.filtering import band_pass

CPU = torch.device("cpu")
Fill = Callable[[Floats, Floats, Floats], Floats]  # (signals, times, query times) -> (queries, regions)
Window = tuple[Floats, Floats, Floats, Floats]  # the same three, and the truth at the queries


def cohort_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohort", type=Path, help="a cohort folder of unfiltered series")
    parser.add_argument("centres", type=centres_of, metavar="atlas", help="the label image of its regions")
    return parser


def centres_of(path: str) -> Floats:
    return read_atlas(Path(path)).coordinates


def complete_people(cohort: Cohort, split: str) -> list[str]:
    """The people of a split who have every region, in a fixed random order that mixes the sites."""
    return np.random.default_rng(0).permutation(cohort.complete(split=split)).tolist()


def bursts(volumes: int, share: float, rng: np.random.Generator) -> Mask:
    """Hide `share` of a run in bursts of three volumes on average, as head motion does."""
    hidden = np.zeros(volumes, bool)
    while hidden.mean() < share:
        first = rng.integers(volumes)
        hidden[first : first + rng.geometric(1 / 3)] = True
    return hidden


def edges(signals: Floats, tr: float, used: Mask | slice = slice(None)) -> Floats:
    """Pearson r of each pair of regions after the default band-pass, over the `used` volumes."""
    return np.corrcoef(band_pass(signals, tr)[used].T)[np.triu_indices(signals.shape[1], 1)]


def polynomial(signals: Floats, times: Floats, query_times: Floats) -> Floats:
    """A least-squares cubic through the eight samples nearest to each query."""
    fills = []
    for query in query_times:
        near = np.argsort(np.abs(times - query))[:8]
        fills.append(np.polynomial.polynomial.polyfit(times[near] - query, signals[near], 3)[0])
    return np.array(fills)


def train_on_windows(config: Config, draw: Callable[[], tuple[Window, Floats]], steps: int) -> BrainODE:
    """The paper's recipe: squared error plus the KL divergence, and Adam at 1e-3. `draw` also gives the centres."""
    model = BrainODE(config)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(steps):
        window, centres = draw()
        signals, times, query_times, truth = standardised(window)
        segment, queries, _ = next(split_run(signals, times, query_times, centres, CPU))
        prediction = model(model.prepare(segment, queries))
        optimiser.zero_grad()
        error = (prediction.mean - queries.new_tensor(truth)).square().mean()
        (error + config.kl_weight * prediction.divergence).backward()
        optimiser.step()
    return model.eval()


def standardised(window: Window) -> Window:
    """Centre and scale each region on its shown samples, as `reconstruct` does."""
    signals, times, query_times, truth = window
    centre, scale = signals.mean(0), signals.std(0)
    return (signals - centre) / scale, times, query_times, (truth - centre) / scale


def print_over_seeds(rows: list[dict[str, object]], index: list[str], column: str, value: str) -> None:
    """Print the mean and the SD of the rows that share `index` and `column`."""
    groups = pd.DataFrame(rows).groupby([*index, column], sort=False)[value]
    print(groups.agg(lambda seeds: f"{seeds.mean():.4f} ± {seeds.std():.4f}").unstack(sort=False).to_string())
