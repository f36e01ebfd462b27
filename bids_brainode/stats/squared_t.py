"""The t of many features in many shuffles. A test computes billions, so each pass over them counts."""

from typing import NamedTuple

import torch


class SquaredT(NamedTuple):
    """(features, shuffles) `squares` of t, which spares taking roots, and `slopes` that have the sign of t."""

    squares: torch.Tensor
    slopes: torch.Tensor


def product(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Multiply two matrices. On AMD's processors NumPy does it a fifth faster than PyTorch."""
    if first.device.type == "cpu":
        return torch.from_numpy(first.numpy() @ second.numpy())
    return first @ second
