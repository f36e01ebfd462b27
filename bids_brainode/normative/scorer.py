"""The learned part: a small network that corrects the fixed rule's score and direction of each region."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch
from torch.nn import functional

from bids_brainode.arrays import Floats, Integers

HIDDEN = 48
BATCH_ALTERED, BATCH_UNTOUCHED = 64, 256
PASSES, MOST_STEPS = 25, 600
LEARNING_RATE, WEIGHT_DECAY, DIRECTION_WEIGHT = 1e-2, 0.3, 0.2
# The fixed rule gets this much more weight than training gave it, for anomalies unlike the simulated ones.
RULE_BONUS = 0.3


@dataclass(frozen=True)
class Scorer:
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


def fixed_rule() -> Scorer:
    """A scorer with no hidden units, which corrects nothing."""
    return Scorer(np.zeros((0, 0), np.float32), np.zeros(0, np.float32), np.zeros((0, 2), np.float32))


def _logits(features: torch.Tensor, weights: Sequence[torch.Tensor]) -> torch.Tensor:
    inner, bias, outer = weights
    if not len(outer):
        return features[:, :2]
    # Squashed inputs bound the correction, so an anomaly far beyond the simulated ones still scores high.
    return features[:, :2] + functional.gelu(functional.linear(4 * torch.tanh(features / 4), inner, bias)) @ outer


def train_scorer(features: Floats, directions: Integers, rng: np.random.Generator, device: torch.device) -> Scorer:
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
    return Scorer(*(values.detach().cpu().numpy() for values in weights))
