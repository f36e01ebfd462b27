"""Training on controls: pre-training on most of them, then fine-tuning on the rest."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import softplus

from bids_brainode.errors import InputError, UsageError
from bids_brainode.hyperbrain.design import PRESETS
from bids_brainode.hyperbrain.examples import Examples, ExampleSource
from bids_brainode.hyperbrain.model import HyperBrain, load_model, save_model
from bids_brainode.learning.loop import Schedule, fit
from bids_brainode.signal.scan import Scan

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 20
STEPS_PER_EPOCH = 50
FINE_TUNING_SHARE = 0.25
PRE_TRAINING_RATE = 5e-3
FINE_TUNING_RATE = 5e-4
MAX_VALIDATION_DRAWS = 64


def train(
    training: Sequence[Scan],
    validation: Sequence[Scan],
    destination: Path,
    *,
    preset: str,
    start_from: Path | None,
    schedule: Schedule,
    device: torch.device,
) -> None:
    """Train on controls' runs, and write the weights that do best on `validation` to `destination`.

    Pre-training takes `schedule.epochs` on three quarters of the people, and fine-tuning a quarter as
    many on the rest. Weights to `start_from` replace pre-training: all people and epochs then fine-tune.
    """
    if not training or not validation:
        raise InputError(
            f"HyperBrain got {len(training)} training and {len(validation)} validation runs. It needs controls in both."
        )
    model = _initial_model(preset, start_from, schedule.seed, device)
    rng = np.random.default_rng(schedule.seed)
    held_out = ExampleSource(validation, model.design, device)
    fixed = [held_out.draw(rng) for _ in range(min(MAX_VALIDATION_DRAWS, 4 * len(validation)))]

    def run_stage(stage: str, scans: Sequence[Scan], epochs: int, learning_rate: float) -> None:
        logger.info("HyperBrain: %s on %d runs.", stage, len(scans))
        source = ExampleSource(scans, model.design, device)
        fit(
            model,
            lambda rng: balanced_loss(model, source.draw(rng)),
            lambda: float(np.mean([balanced_loss(model, examples).item() for examples in fixed])),
            replace(schedule, epochs=epochs),
            destination.with_suffix(f".{preset}-{stage}.checkpoint"),
            steps_per_epoch=STEPS_PER_EPOCH,
            learning_rate=learning_rate,
        )

    if start_from is None:
        first, rest = split_people(training, rng)
        run_stage("pre-training", first, schedule.epochs, PRE_TRAINING_RATE)
        run_stage("fine-tuning", rest, math.ceil(FINE_TUNING_SHARE * schedule.epochs), FINE_TUNING_RATE)
    else:
        run_stage("adaptation", training, schedule.epochs, FINE_TUNING_RATE)
    save_model(model, destination)


def balanced_loss(model: HyperBrain, examples: list[Examples]) -> torch.Tensor:
    """Cross-entropy in which both labels weigh the same, so that a score is a log likelihood ratio."""
    log_odds = torch.cat([model(part.walks) for part in examples])
    anomalous = torch.cat([part.anomalous for part in examples])
    return (softplus(-log_odds[anomalous]).mean() + softplus(log_odds[~anomalous]).mean()) / 2


def split_people(scans: Sequence[Scan], rng: np.random.Generator) -> tuple[list[Scan], list[Scan]]:
    """Runs to pre-train on and runs to fine-tune on. With under four people, both stages get them all."""
    people = sorted({scan.person for scan in scans})
    later = set(rng.permutation(people)[: int(FINE_TUNING_SHARE * len(people))])
    first = [scan for scan in scans if scan.person not in later]
    return first, [scan for scan in scans if scan.person in later] or first


def _initial_model(preset: str, start_from: Path | None, seed: int, device: torch.device) -> HyperBrain:
    if preset not in PRESETS:
        raise UsageError(f"HyperBrain has no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    if start_from is None:
        torch.manual_seed(seed)
        return HyperBrain(PRESETS[preset]).to(device)
    model = load_model(start_from, device)
    if model.design.preset != preset:
        raise UsageError(
            f"{start_from} holds the {model.design.preset} preset, so it cannot start the {preset} one. "
            "Train that from scratch."
        )
    return model
