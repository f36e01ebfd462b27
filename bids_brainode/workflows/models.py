"""The models of a worker: imported and loaded once, on first use."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from bids_brainode.brainode import model as brainode
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain import model as hyperbrain
from bids_brainode.io.files import checksum
from bids_brainode.learning.devices import choose_device, share_card, with_cpu_fallback
from bids_brainode.workflows.tasks import Context

Result = TypeVar("Result")
LOADERS: dict[str, Callable[[Path, torch.device], Any]] = {
    "brainode": brainode.load_model,
    "hyperbrain": hyperbrain.load_model,
}


def with_model(name: str, context: Context, work: Callable[[Any], Result]) -> tuple[Result, str]:
    """Give `work` the named model. Return its result, and the name of the device that it ran on."""
    weights, expected = context.settings.weights(name), context.made_with[f"{name}_weights"]
    device = _device(context.settings.device, context.workers)
    result, device = with_cpu_fallback(lambda place: work(_load(name, weights, expected, place)), device)
    return result, device_name(device)


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


@cache
def _device(request: str, workers: int) -> torch.device:
    device = choose_device(request)
    share_card(device, workers)
    return device


@cache
def _load(name: str, weights: Path, expected: str, device: torch.device) -> Any:
    if checksum(weights) != expected:
        raise InputError(f"{weights} changed while this job ran. Run it again.")
    return LOADERS[name](weights, device)
