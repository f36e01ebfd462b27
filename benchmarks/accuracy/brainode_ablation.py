"""What a part of the default design adds: train without it, and compare with the bundled weights on the test split.

python -m benchmarks.accuracy.brainode_ablation COHORT ATLAS WORK [--also COHORT] [--without PART]
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.brainode_common import bursts, cohort_parser, complete_people
from benchmarks.cohort import Cohort, load_cohort
from bids_brainode.arrays import Floats, Mask
from bids_brainode.brainode.inference import reconstruct
from bids_brainode.brainode.layers import Config
from bids_brainode.brainode.model import BrainODE, load_model
from bids_brainode.brainode.training import DEFAULT_EPOCHS, LEARNING_RATE, fit_model
from bids_brainode.learning.devices import CPU
from bids_brainode.learning.loop import Schedule
from bids_brainode.settings import BUNDLED
from bids_brainode.timeseries import TimeSeries


def scans_of(cohort: Cohort, split: str, centres: Floats | None) -> list[TimeSeries]:
    runs = [cohort.scan(name, already_filtered=True) for name in sorted(complete_people(cohort, split))]
    located = {} if centres is None else dict(zip("xyz", centres.T, strict=True))
    return [replace(run, regions=run.regions.assign(**located)) for run in runs]


def cases(shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, Mask]:
    volume = np.arange(shape[0])[:, None]
    masks = {
        "gap of 1": volume % 5 == 2,
        "bursts": bursts(shape[0], 0.2, rng)[:, None],
        "half rate": volume % 2 == 1,
        "single cells": rng.random(shape) < 0.2,
    }
    return {name: np.broadcast_to(mask, shape) for name, mask in masks.items()}


def main() -> None:
    parser = cohort_parser(__doc__)
    parser.add_argument("work", type=Path, help="keeps the checkpoint, so that training can resume")
    parser.add_argument("--also", type=Path, help="a second cohort to train on, without coordinates")
    parser.add_argument("--without", default="ode", choices=[name for name, on in vars(Config()).items() if on is True])
    parser.add_argument("--people", type=int, default=40)
    parser.add_argument("--epochs", type=int, default=DEFAULT_EPOCHS)
    args = parser.parse_args()
    cohort = load_cohort(args.cohort)
    training = scans_of(cohort, "train", args.centres) + (
        scans_of(load_cohort(args.also), "train", None) if args.also else []
    )
    torch.manual_seed(0)
    ablated, checkpoint = BrainODE(Config(**{args.without: False})), args.work / f"{args.without}.checkpoint"
    validation = scans_of(cohort, "validation", args.centres)
    fit_model(ablated, training, validation, Schedule(args.epochs), checkpoint, LEARNING_RATE)
    models = {
        "bundled": load_model(BUNDLED / "brainode.safetensors", CPU),
        f"without {args.without}": ablated,
        "GP estimate": BrainODE(Config(ode=False)).eval(),  # untrained, so it corrects nothing
    }
    rng, rows = np.random.default_rng(0), []
    for scan in map(cohort.scan, complete_people(cohort, "test")[: args.people]):
        truth = scan.values / scan.values.std(0)
        for case, hidden in cases(truth.shape, rng).items():
            shown = np.where(hidden, np.nan, truth), scan.times, scan.times, args.centres
            errors = {name: reconstruct(*shown, model=model).mean - truth for name, model in models.items()}
            rows.append({"case": case} | {name: np.sqrt(np.mean(error[hidden] ** 2)) for name, error in errors.items()})
    table = pd.DataFrame(rows).set_index("case")
    table["gain"] = table[f"without {args.without}"] - table["bundled"]
    groups = table.groupby("case", sort=False)
    print(groups.mean().assign(**{"its SE": groups["gain"].sem()}).round(4).to_string())


if __name__ == "__main__":
    main()
