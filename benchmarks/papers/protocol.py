"""What both papers' experiments share: choosing on validation data, resuming, and reporting over seeds."""

import argparse
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.atomic import write_text

T = TypeVar("T")


def add_training(parser: argparse.ArgumentParser, *, seeds: int, steps: int) -> argparse.ArgumentParser:
    parser.add_argument("work", type=Path, help="keeps what is trained, to resume")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--steps", type=int, default=steps, help="of the RNN and TST; the paper preset takes thrice")
    parser.add_argument("--tries", type=int, help="try only the first so many settings of each network")
    return parser


def claim_work(work: Path, options: str) -> None:
    """Refuse to resume from the results of another cohort, or of other options."""
    if (path := work / "options.txt").exists() and path.read_text() != options:
        raise SystemExit(f"{work} holds the results of {path.read_text()}. Give those options, or another folder.")
    write_text(path, options)


def parse_training(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    claim_work(args.work, f"{args.cohort.resolve() if 'cohort' in args else 'sinusoids'} --steps {args.steps}")
    return args


def place(work: Path, *parts: object) -> Path:
    """A path in `work` that is named after `parts`."""
    work.mkdir(parents=True, exist_ok=True)
    return work / "_".join(re.sub(r"\W+", "-", str(part)) for part in parts)


def stored(path: Path, compute: Callable[[], Floats]) -> Floats:
    """What `compute` returns, computed only once."""
    if not (whole := path.with_suffix(".npy")).exists():
        np.save(unfinished := path.with_suffix(".part.npy"), compute())
        unfinished.replace(whole)
    return np.load(whole)


def choose(name: str, settings: Iterable[T], validation_error: Callable[[T], float]) -> T:
    """The setting with the least error. Prints all that were tried."""
    errors = {setting: validation_error(setting) for setting in settings}
    best = min(errors, key=errors.__getitem__)
    for setting, error in errors.items():
        print(f"{name}, {setting}: validation error {error:.4f}{' (chosen)' * (setting == best)}", flush=True)
    return best


def print_over_seeds(rows: list[dict[str, object]], index: list[str], column: str, value: str, digits: int = 4) -> None:
    """Print the mean and the SD of the rows that share `index` and `column`."""
    groups = pd.DataFrame(rows).groupby([*index, column], sort=False)[value]
    cells = groups.agg(lambda seeds: f"{seeds.mean():.{digits}f} ± {seeds.std():.{digits}f}")
    print(f"\n{value}\n{cells.unstack(sort=False).to_string()}")
