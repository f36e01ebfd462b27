"""The networks that score hyperedges and regions, and their weights file."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_brainode.arrays import Floats, Integers
from bids_brainode.hyperbrain.design import Design
from bids_brainode.hyperbrain.hypergraph import MEMBER_FEATURES
from bids_brainode.hyperbrain.walks import AnonymousWalks
from bids_brainode.learning.weights import load_weights, save_weights


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Two linear layers with a GELU between them."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class SetMixer(nn.Module):
    """Pool a set of vectors into one, whatever their order.

    An MLP-Mixer whose token mixing has no weights: a softmax over the members lets each see how it
    stands against the others, and treats them all alike.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.member_norm = nn.LayerNorm(width)
        self.channel_norm = nn.LayerNorm(width)
        self.channels = perceptron(width, hidden, width)

    def forward(self, members: Tensor, present: Tensor | None = None) -> Tensor:
        """Pool `members` (..., size, width) to (..., width).

        `present` (..., size) is False for padding, whose finite values have no effect. An empty set
        pools to zero.
        """
        if present is None:
            present = members.new_ones(members.shape[:-1], dtype=torch.bool)
        inside = present.unsqueeze(-1)
        contest = self.member_norm(members).masked_fill(~inside, torch.finfo(members.dtype).min)
        mixed = members + functional.gelu(contest.softmax(dim=-2))
        mixed = mixed + self.channels(self.channel_norm(mixed))
        pooled: Tensor = (mixed * inside).sum(dim=-2) / inside.sum(dim=-2).clamp(min=1)
        return pooled


class MLPMixer(nn.Module):
    """Pool a sequence of fixed length into one vector: mix its positions, then its channels."""

    def __init__(self, length: int, width: int, hidden: int) -> None:
        super().__init__()
        self.position_norm = nn.LayerNorm(width)
        self.positions = perceptron(length, 2 * length, length)
        self.channel_norm = nn.LayerNorm(width)
        self.channels = perceptron(width, hidden, width)

    def forward(self, sequence: Tensor) -> Tensor:
        """Pool `sequence` (..., length, width) to (..., width)."""
        mixed = sequence + self.positions(self.position_norm(sequence).mT).mT
        pooled: Tensor = (mixed + self.channels(self.channel_norm(mixed))).mean(dim=-2)
        return pooled


class Time2Vec(nn.Module):
    """Encode a time as one linear term and sinusoids of learned frequency and phase."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.angles = nn.Linear(1, width)

    def forward(self, times: Tensor) -> Tensor:
        """Encode `times` (...,) as (..., width)."""
        angles = self.angles(times.unsqueeze(-1))
        return torch.cat([angles[..., :1], angles[..., 1:].sin()], dim=-1)


TIME_WIDTH = 4


class HyperBrain(nn.Module):
    """Scores hyperedges from the anonymous walks that start at their members."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        positions, width = design.steps + 1, design.width
        member_width = 2 * width
        self.identity = nn.Linear(2 * positions, width)
        self.hyperedge = SetMixer(width, width)
        self.time = Time2Vec(TIME_WIDTH)
        self.walk = MLPMixer(positions, width + TIME_WIDTH, 2 * width)
        features = 0 if design.ridge is None else MEMBER_FEATURES
        self.member = perceptron(width + TIME_WIDTH + features, 2 * member_width, member_width)
        self.group = SetMixer(member_width, 2 * member_width)
        self.head = perceptron(member_width, member_width, 1)

    @property
    def device(self) -> torch.device:
        return self.identity.weight.device

    def forward(self, walks: AnonymousWalks) -> Tensor:
        """Return each scored hyperedge's log odds of being an anomaly, (scored,)."""
        met = [self.hyperedge(self.identity(identities)) for identities in walks.sets]
        dead_end = met[0].new_zeros(1, self.design.width)
        steps = nn.functional.embedding(walks.paths, torch.cat([*met, dead_end]))
        surroundings = self.walk(torch.cat([steps, self.time(walks.lags)], dim=-1)).mean(dim=1)
        members = self.member(torch.cat([surroundings, walks.features], dim=-1))
        groups = members.new_zeros(*walks.present.shape, members.shape[-1])
        groups[walks.present] = members
        log_odds: Tensor = self.head(self.group(groups, walks.present)).squeeze(-1)
        return log_odds


def save_model(model: HyperBrain, path: Path) -> None:
    """Store the weights with their design."""
    save_weights(path, model.state_dict(), "hyperbrain", asdict(model.design))


def load_model(path: Path, device: torch.device) -> HyperBrain:
    """Load what `save_model` stored, ready to score."""
    tensors, config = load_weights(path, "hyperbrain")
    config["window_seconds"] = tuple(config["window_seconds"])
    model = HyperBrain(Design(**config))
    model.load_state_dict(tensors)
    return model.to(device).eval()


HIDDEN = 48
BATCH_ALTERED, BATCH_UNTOUCHED = 64, 256
PASSES, MOST_STEPS = 25, 600
LEARNING_RATE, WEIGHT_DECAY, DIRECTION_WEIGHT = 1e-2, 0.3, 0.2
# The fixed rule gets this much more weight than training gave it, for anomalies unlike the simulated ones.
RULE_BONUS = 0.3


@dataclass(frozen=True)
class RegionNetwork:
    """One hidden layer: `inner` (hidden, features), `bias` (hidden,) and `outer` (hidden, 2)."""

    inner: Floats
    bias: Floats
    outer: Floats

    def __call__(self, features: Floats) -> tuple[Floats, Floats]:
        """Each region's score, and the log odds that it has too much co-activation rather than too little.

        Always on the CPU, so that a saved reference gives the same scores with and without a GPU.
        """
        logits = _logits(torch.tensor(features), [torch.tensor(weights) for weights in astuple(self)]).numpy()
        return logits[:, 0] + RULE_BONUS * features[:, 0], logits[:, 1]


def fixed_rule() -> RegionNetwork:
    """A scorer with no hidden units, which corrects nothing."""
    return RegionNetwork(np.zeros((0, 0), np.float32), np.zeros(0, np.float32), np.zeros((0, 2), np.float32))


def _logits(features: torch.Tensor, weights: Sequence[torch.Tensor]) -> torch.Tensor:
    inner, bias, outer = weights
    if not len(outer):
        return features[:, :2]
    # Squashed inputs bound the correction, so an anomaly far beyond the simulated ones still scores high.
    return features[:, :2] + functional.gelu(functional.linear(4 * torch.tanh(features / 4), inner, bias)) @ outer


def train_region_network(
    features: Floats, directions: Integers, rng: np.random.Generator, device: torch.device
) -> RegionNetwork:
    """Learn from (examples, features) whose `directions` are 1 (too much), -1 (too little) or 0 (untouched)."""
    inputs, is_extra = (torch.tensor(each, dtype=torch.float32, device=device) for each in (features, directions > 0))
    inner = rng.normal(0, features.shape[1] ** -0.5, (HIDDEN, features.shape[1]))
    weights = [
        torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
        for values in (inner, np.zeros(HIDDEN), np.zeros((HIDDEN, 2)))
    ]
    offset = torch.tensor(-4.0, device=device, requires_grad=True)
    optimiser = torch.optim.AdamW(weights, weight_decay=WEIGHT_DECAY)
    optimiser.add_param_group({"params": [offset], "weight_decay": 0})
    is_altered = torch.tensor([1.0] * BATCH_ALTERED + [0.0] * BATCH_UNTOUCHED, device=device)
    steps = min(MOST_STEPS, 1 + PASSES * int(np.count_nonzero(directions)) // BATCH_ALTERED)
    rows = [
        rng.choice(np.flatnonzero(directions), (steps, BATCH_ALTERED)),
        rng.choice(np.flatnonzero(directions == 0), (steps, BATCH_UNTOUCHED)),
    ]
    for step, batch in enumerate(torch.tensor(np.hstack(rows), device=device)):
        for group in optimiser.param_groups:
            group["lr"] = LEARNING_RATE * (1 - step / steps)
        optimiser.zero_grad()
        logits = _logits(inputs[batch], weights)
        whether = functional.binary_cross_entropy_with_logits(logits[:, 0] + offset, is_altered)
        which = functional.binary_cross_entropy_with_logits(logits[:BATCH_ALTERED, 1], is_extra[batch[:BATCH_ALTERED]])
        (whether + DIRECTION_WEIGHT * which).backward()
        optimiser.step()
    return RegionNetwork(*(values.detach().cpu().numpy() for values in weights))
