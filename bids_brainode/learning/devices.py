"""Where the models run. All work on a GPU goes through `with_cpu_fallback`, so no card can cost a result."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch

from bids_brainode.errors import InputError, UsageError

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

CPU = torch.device("cpu")
CUDA = torch.device("cuda")
# A CUDA context takes about half a gigabyte before any tensor.
BYTES_PER_WORKER = 1_500_000_000
CONTEXT_BYTES = 500_000_000


@dataclass
class _Card:
    """What this process has learnt of the GPU."""

    probed: bool = False
    problem: str | None = None


_card = _Card()
_listeners: list[set[str]] = []


def choose_device(request: str = "auto") -> torch.device:
    """Turn `auto`, `cpu` or `cuda` into a device that works. A process tries the card once."""
    if request == "cpu" or (request == "auto" and not torch.cuda.is_available()):
        return CPU
    if not torch.cuda.is_available():
        raise UsageError(
            f"--device cuda was given, but PyTorch {torch.__version__} sees no CUDA device. "
            "Use --device cpu, or give the job a GPU (--nv in Singularity, --gpus in Docker) and a CUDA build."
        )
    if not _card.probed:
        _card.probed = True
        _card.problem = _probe()
        if _card.problem and request == "auto":
            logger.warning("The GPU cannot be used (%s), so the CPU is.", _card.problem)
    if _card.problem and request == "cuda":
        raise UsageError(
            f"--device cuda was given, but the GPU cannot be used ({_card.problem}). Use --device auto, a card that "
            "is free, or a build of PyTorch for this card: cu126 for one that is older than Turing."
        )
    return CPU if _card.problem else CUDA


def _probe() -> str | None:
    """Try the card, and return what is wrong with it, if anything.

    PyTorch calls a card available that is too old for its build, held by another job, or full.
    """
    try:
        if (free := torch.cuda.mem_get_info()[0]) < BYTES_PER_WORKER - CONTEXT_BYTES:
            return f"it has only {free / 1e9:.1f} GB free"
        # The kernels, cuBLAS and cuSOLVER each start at their first use, and can each fail then.
        matrix = torch.eye(8, device=CUDA)
        torch.linalg.cholesky(matrix @ matrix).sum().item()
    except Exception as error:
        return _cause(error)
    return None


def _cause(error: Exception) -> str:
    """Give the first line of an error's message, or else its type."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def device_name(device: torch.device) -> str:
    """Name a device for the provenance, as in `cuda (NVIDIA H100)`."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def workers_that_fit() -> int:
    """Count the workers that the card can hold.

    This goes by its size, which all workers see alike, and which can be asked without taking any memory.
    """
    with suppress(Exception):
        return max(1, torch.cuda.get_device_properties(CUDA).total_memory // BYTES_PER_WORKER)
    return 1  # The probe then names what is wrong.


def shared_device(request: str, workers: int) -> torch.device:
    """Choose the device for one of `workers` processes.

    With `auto` they use the card only if it holds them all, so that a result does not depend on who got the run.
    """
    crowded = request == "auto" and torch.cuda.is_available() and not _holds(workers)
    return CPU if crowded else choose_device(request)


@cache
def _holds(workers: int) -> bool:
    """Tell whether the card holds so many workers, and log it once if not."""
    holds = workers <= workers_that_fit()
    if not holds:
        logger.info("The GPU is too small for %d workers, so they use the CPU.", workers)
    return holds


def share_card(device: torch.device, workers: int) -> None:
    """Keep this process's tensors to its part of the card, leaving room for every worker's context."""
    if device.type == "cuda" and workers > 1:
        torch.cuda.set_per_process_memory_fraction(0.6 / workers)


def claim_card(device: torch.device, workers: int) -> torch.device:
    """Call `share_card` and ignore its errors. The work that follows finds out if the card is broken."""
    with suppress(Exception):
        share_card(device, workers)
    return device


def with_cpu_fallback(work: Callable[[torch.device], Result], device: torch.device) -> tuple[Result, torch.device]:
    """Do `work` on `device` in full precision, and again on the CPU if it fails on a GPU. Also return where it ran."""
    failure = None
    if device.type == "cuda" and not _card.problem:
        try:
            return _do(work, device)
        except InputError:
            raise
        except Exception as error:  # CUDA's errors have many types. One that is not CUDA's comes again on the CPU.
            failure = _cause(error)
        logger.warning("This step failed on the GPU (%s), so it runs on the CPU.", failure)
        with suppress(Exception):
            torch.cuda.empty_cache()
    done = _do(work, CPU if device.type == "cuda" else device)
    # A smaller step may still fit, but after most other errors a process's CUDA context is lost for good.
    if failure and "out of memory" not in failure:
        _card.probed = True
        _card.problem = failure
    return done


def _do(work: Callable[[torch.device], Result], device: torch.device) -> tuple[Result, torch.device]:
    with full_precision():
        result = work(device)
    note_devices([device_name(device)])
    return result, device


def note_devices(names: Iterable[str]) -> None:
    """Tell `noting_devices` where some work ran, also if that was in another process."""
    for listener in _listeners:
        listener.update(names)


@contextmanager
def noting_devices(step: str, devices: dict[str, list[str]], otherwise: Iterable[str] = ("cpu",)) -> Iterator[None]:
    """Enter in `devices`, under `step`, where the work inside really ran."""
    used: set[str] = set()
    _listeners.append(used)
    try:
        yield
    finally:
        _listeners.pop()
    devices[step] = sorted(used or otherwise)


@contextmanager
def without_onednn() -> Iterator[None]:
    """Suspend PyTorch's oneDNN. It compiles a kernel for each new shape, which a small network never repays."""
    backend: Any = torch.backends.mkldnn
    was_enabled = backend.enabled
    backend.enabled = False
    try:
        yield
    finally:
        backend.enabled = was_enabled


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend a caller's TF32 and autocast: BrainODE's solves are too ill-conditioned for them."""
    # Since PyTorch 2.9 each backend has a setting of its own, and the common one cannot be read once they differ.
    backends: list[Any] = []
    if hasattr(torch.backends, "fp32_precision"):
        backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    per_backend = [backend.fp32_precision for backend in backends]
    common = "highest"
    with suppress(RuntimeError):
        common = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(common)
        for backend, precision in zip(backends, per_backend, strict=True):
            # A backend that inherited its setting must go on doing so.
            backend.fp32_precision = "none"
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
