"""The network, its building blocks (SetMixer, MLP-Mixer and Time2Vec), and its weights file."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_brainode.hyperbrain.design import Design
from bids_brainode.hyperbrain.features import CONTROL_FEATURES, MET_FEATURES, REGION_FEATURES
from bids_brainode.hyperbrain.hypergraph import MEMBER_FEATURES
from bids_brainode.hyperbrain.walks import AnonymousWalks
from bids_brainode.learning.devices import CPU
from bids_brainode.learning.weights import load_weights, save_weights
from bids_brainode.settings import BUNDLED

TIME_WIDTH = 4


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


class HyperBrain(nn.Module):
    """Scores hyperedges from their members and the walks that start at them, and then regions against controls."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        positions, width = design.steps + 1, design.width
        member_width = 2 * width
        self.identity = nn.Linear(2 * positions + len(MET_FEATURES), width)
        self.hyperedge = SetMixer(width, width)
        self.time = Time2Vec(TIME_WIDTH)
        self.walk = MLPMixer(positions, width + TIME_WIDTH, 2 * width)
        features = (0 if design.ridge is None else len(MEMBER_FEATURES)) + len(CONTROL_FEATURES)
        self.member = perceptron(width + TIME_WIDTH + features, 2 * member_width, member_width)
        self.group = SetMixer(member_width, 2 * member_width)
        self.head = perceptron(member_width, member_width, 1)
        self.region = perceptron(len(REGION_FEATURES), design.region_width, 2) if design.knows_controls else None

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

    def score_regions(self, features: Tensor) -> Tensor:
        """From (regions, REGION_FEATURES), the log odds of being altered, and of too much rather than too little.

        The network corrects the fixed rule. Squashed inputs bound the correction, so a glaring anomaly scores high.
        """
        return features[:, :2] + (0 if self.region is None else self.region(4 * torch.tanh(features / 4)))


def build_model(design: Design, tensors: Mapping[str, Tensor]) -> HyperBrain:
    """A model with stored weights. Features and layers that are newer than they are get zero weight."""
    with torch.random.fork_rng([]):
        model = HyperBrain(design)
    padded = {name: torch.zeros_like(blank) for name, blank in model.state_dict().items()}
    for name, tensor in tensors.items():
        padded[name][..., : tensor.shape[-1]] = tensor
    model.load_state_dict(padded)
    return model.eval()


def save_model(model: HyperBrain, path: Path) -> None:
    """Store the weights with their design."""
    save_weights(path, model.state_dict(), "hyperbrain", asdict(model.design))


def load_model(path: Path = BUNDLED / "hyperbrain.safetensors", device: torch.device = CPU) -> HyperBrain:
    """Load what `save_model` stored, ready to score."""
    tensors, config = load_weights(path, "hyperbrain")
    if "window_seconds" in config:  # Format 1.
        seconds, whole_run, most = map(config.pop, ("window_seconds", "whole_run", "max_windows"))
        config |= {"windows": {"seconds": seconds, "whole_run": whole_run, "most": most}, "blend": {}}
    return build_model(Design.from_stored(config), tensors).to(device)
