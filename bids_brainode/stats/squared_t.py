"""The t of many features in many shuffles. A test computes billions, so each pass over them counts."""

from typing import NamedTuple

import numpy as np
import torch

from bids_brainode.arrays import Floats, Integers


class SquaredT(NamedTuple):
    """(features, shuffles) `squares` of t, which spares taking roots, and `slopes` that have the sign of t."""

    squares: torch.Tensor
    slopes: torch.Tensor

    def beyond(self, threshold: float) -> tuple[Integers, Integers, Floats]:
        """Find the feature, the shuffle and the value of each t that is further from 0 than `threshold`."""
        if self.squares.device.type == "cpu":
            # NumPy searches in under half the time that PyTorch takes.
            places = torch.from_numpy(np.flatnonzero(self.squares.numpy() > threshold**2))
        else:
            places = (self.squares.ravel() > threshold**2).nonzero().ravel()
        t = self.squares.take(places).sqrt_().copysign_(self.slopes.take(places))
        feature, shuffle = np.divmod(places.cpu().numpy(), self.squares.shape[1])
        return feature, shuffle, t.cpu().numpy()


def product(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Multiply two matrices. On AMD's processors NumPy does it a fifth faster than PyTorch."""
    if first.device.type == "cpu":
        return torch.from_numpy(first.numpy() @ second.numpy())
    return first @ second
