"""Labelled hyperedges for training, drawn from the controls' runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch

from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.anonymity import AnonymousWalks, anonymous_walks
from bids_brainode.hyperbrain.design import Design
from bids_brainode.hyperbrain.hypergraph import Hyperedges, build_hypergraphs, covered_regions, with_regions
from bids_brainode.hyperbrain.negatives import verified_negatives
from bids_brainode.hyperbrain.plants import draw_plant, draw_source, label_hyperedges, plant_signals, time_courses
from bids_brainode.hyperbrain.walks import WalkSampler
from bids_brainode.signal.scan import Scan

PER_LABEL = 48
MAX_DRAWS = 200
CACHED_RUNS = 256
REGIONS_PER_PLANT = 50
FEWEST_REGIONS = 50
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

    def __init__(self, scans: Sequence[Scan], design: Design, device: torch.device) -> None:
        self._scans, self._design, self._device = scans, design, device
        self._untouched = lru_cache(CACHED_RUNS)(self._samplers)

    def draw(self, rng: np.random.Generator) -> list[Examples]:
        """Return examples from each of a random run's hypergraphs, with both labels among them."""
        from_run = self._swapped if self._design.preset == "paper" else self._planted
        for _ in range(MAX_DRAWS):
            examples = from_run(int(rng.integers(len(self._scans))), rng)
            if len({bool(label) for part in examples for label in part.anomalous.unique()}) == 2:
                return examples
        people = sorted({scan.person for scan in self._scans})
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
        courses, sizes = time_courses(self._scans[run].signals[:, columns])
        if len(columns) > FEWEST_REGIONS and rng.random() < 0.5:
            # A random part of the atlas stands in for coarser ones.
            columns = rng.choice(columns, rng.integers(FEWEST_REGIONS, len(columns)), replace=False)
        scan = with_regions(self._scans[run], columns)
        plants = [draw_plant(scan, rng) for _ in range(max(1, len(columns) // REGIONS_PER_PLANT))]
        planted = plant_signals(scan, plants, [draw_source(courses, sizes, plant, rng) for plant in plants])
        if rng.random() < UNLOCATED_SHARE:
            planted = replace(planted, coordinates=None)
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
