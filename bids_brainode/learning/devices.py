"""Choosing where the models run."""

import logging
from collections.abc import Callable
from typing import TypeVar

import torch

from bids_brainode.errors import UsageError

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

# A CUDA context takes about half a gigabyte before any tensor.
BYTES_PER_WORKER = 1_500_000_000


def choose_device(request: str = "auto") -> torch.device:
    """Turn `auto`, `cpu` or `cuda` into a device that exists."""
    if request == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if request == "cuda":
        raise UsageError(
            f"--device cuda was given, but PyTorch {torch.__version__} sees no CUDA device. "
            "Use --device cpu, or give the job a GPU (--nv in Singularity, --gpus in Docker) and a CUDA build."
        )
    return torch.device("cpu")


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def workers_that_fit(device: torch.device, workers: int) -> int:
    if device.type != "cuda":
        return workers
    return max(1, min(workers, torch.cuda.get_device_properties(device).total_memory // BYTES_PER_WORKER))


def share_card(device: torch.device, workers: int) -> None:
    """Keep this process's tensors to its part of the card, leaving room for every worker's context."""
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(0.6 / workers)


def with_cpu_fallback(work: Callable[[torch.device], Result], device: torch.device) -> tuple[Result, torch.device]:
    """Do `work` on `device`, or on the CPU if the card runs out of memory. Also return where it ran."""
    try:
        return work(device), device
    except RuntimeError as error:
        # A card too full to even start on raises a plain CUDA error instead of OutOfMemoryError.
        if device.type != "cuda" or not ("out of memory" in str(error) or "ALLOC_FAILED" in str(error)):
            raise
        logger.warning("The GPU ran out of memory, so this step runs on the CPU.")
    torch.cuda.empty_cache()
    cpu = torch.device("cpu")
    return work(cpu), cpu
