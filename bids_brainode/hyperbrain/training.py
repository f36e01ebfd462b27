"""Training on controls: pre-training on most of them, then fine-tuning on the rest."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import softplus

from bids_brainode.errors import InputError, UsageError
from bids_brainode.hyperbrain.anomalies import (
    draw_plant,
    draw_source,
    label_hyperedges,
    plant_signals,
    time_courses,
    verified_negatives,
)
from bids_brainode.hyperbrain.design import PRESETS, Design
from bids_brainode.hyperbrain.hypergraph import Hyperedges, build_hypergraphs, covered_regions, with_regions
from bids_brainode.hyperbrain.model import HyperBrain, load_model, save_model
from bids_brainode.hyperbrain.walks import AnonymousWalks, WalkSampler, anonymous_walks
from bids_brainode.learning.loop import Schedule, fit
from bids_brainode.timeseries import TimeSeries

PER_LABEL = 48
MAX_DRAWS = 200
CACHED_RUNS = 256
REGIONS_PER_PLANT = 50
SMALLEST_ATLAS = 50
UNLOCATED_SHARE = 0.4


@dataclass(frozen=True)
class Examples:
    """Walks from hyperedges of one hypergraph, and which of those hyperedges are `anomalous` (scored,)."""

    walks: AnonymousWalks
    anomalous: torch.Tensor


class ExampleSource:
    """Draws a run, and from it normal hyperedges and anomalous ones.

    The paper's anomalies are swapped hyperedges, which are no cliques. All that a run is ever scored on
    are cliques, so the default's anomalies are the cliques that planted signals give rise to.
    """

    def __init__(self, scans: Sequence[TimeSeries], design: Design, device: torch.device) -> None:
        self._scans, self._design, self._device = scans, design, device
        self._untouched = lru_cache(CACHED_RUNS)(self._samplers)

    def draw(self, rng: np.random.Generator) -> list[Examples]:
        """Return examples from each of a random run's hypergraphs, with both labels among them."""
        from_run = self._swapped if self._design.preset == "paper" else self._planted
        for _ in range(MAX_DRAWS):
            examples = from_run(int(rng.integers(len(self._scans))), rng)
            if len({bool(label) for part in examples for label in part.anomalous.unique()}) == 2:
                return examples
        people = sorted({scan.participant for scan in self._scans})
        raise InputError(
            f"The runs of {', '.join(people[:5])} ({len(people)} in all) give no hyperedges to learn from. "
            "Use an atlas with more covered regions, or runs with more measured volumes."
        )

    def _swapped(self, run: int, rng: np.random.Generator) -> list[Examples]:
        examples = []
        for sampler in self._untouched(run):
            real = _some(sampler.graph.hyperedges, rng)
            examples.append(self._examples(sampler, real, verified_negatives(sampler.graph, real, rng), rng))
        return examples

    def _planted(self, run: int, rng: np.random.Generator) -> list[Examples]:
        columns = covered_regions(self._scans[run])
        if not len(columns):
            return []
        courses, sizes = time_courses(self._scans[run].values[:, columns])
        if len(columns) > SMALLEST_ATLAS and rng.random() < 0.5:
            # A random part of the atlas stands in for coarser ones.
            columns = rng.choice(columns, rng.integers(SMALLEST_ATLAS, len(columns)), replace=False)
        scan = with_regions(self._scans[run], columns)
        plants = [draw_plant(scan, rng) for _ in range(max(1, len(columns) // REGIONS_PER_PLANT))]
        planted = plant_signals(scan, plants, [draw_source(courses, sizes, plant, rng) for plant in plants])
        if rng.random() < UNLOCATED_SHARE:
            planted = replace(planted, regions=planted.regions.assign(x=np.nan))
        examples = []
        for graph in build_hypergraphs(planted, self._design):
            normal, anomalous = (_some(graph.hyperedges[rows], rng) for rows in label_hyperedges(graph, plants))
            if len(normal) + len(anomalous):
                examples.append(self._examples(WalkSampler(graph, self._design.time_bias), normal, anomalous, rng))
        return examples

    def _samplers(self, run: int) -> list[WalkSampler]:
        scan = self._scans[run]
        graphs = build_hypergraphs(with_regions(scan, covered_regions(scan)), self._design)
        return [WalkSampler(graph, self._design.time_bias) for graph in graphs]

    def _examples(
        self, sampler: WalkSampler, normal: Hyperedges, anomalous: Hyperedges, rng: np.random.Generator
    ) -> Examples:
        both = normal + anomalous
        labels = torch.arange(len(both), device=self._device) >= len(normal)
        return Examples(anonymous_walks(sampler, both, self._design, rng, self._device), labels)


def _some(hyperedges: Hyperedges, rng: np.random.Generator) -> Hyperedges:
    return hyperedges[rng.permutation(len(hyperedges))[:PER_LABEL]]


logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 20
STEPS_PER_EPOCH = 50
FINE_TUNING_SHARE = 0.25
PRE_TRAINING_RATE = 5e-3
FINE_TUNING_RATE = 5e-4
MAX_VALIDATION_DRAWS = 64


def train(
    training: Sequence[TimeSeries],
    validation: Sequence[TimeSeries],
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

    def run_stage(stage: str, scans: Sequence[TimeSeries], epochs: int, learning_rate: float) -> None:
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


def split_people(scans: Sequence[TimeSeries], rng: np.random.Generator) -> tuple[list[TimeSeries], list[TimeSeries]]:
    """Runs to pre-train on and runs to fine-tune on. With under four people, both stages get them all."""
    people = sorted({scan.participant for scan in scans})
    later = set(rng.permutation(people)[: int(FINE_TUNING_SHARE * len(people))])
    first = [scan for scan in scans if scan.participant not in later]
    return first, [scan for scan in scans if scan.participant in later] or first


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
