"""The processes that score a study, read its connectomes and draw its pages. Threads would hold the interpreter."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bids_brainode.arrays import ParallelMap
from bids_brainode.engine.pool import GROUP_MODULES, Lost, Pool
from bids_brainode.learning.devices import claim_card, note_devices, noting_devices, shared_device, workers_that_fit
from bids_brainode.messages import logger, start_logging
from bids_brainode.settings import Settings

# A worker repays its start with this many regions of runs to score, such as 4 runs of 200.
REGIONS_PER_WORKER = 800
# People are sent a few at a time, so that a worker seldom waits for the next.
MOST_IN_BATCH = 8
FEWEST_SENT = 4


class Scorers(NamedTuple):
    parallel_map: ParallelMap
    device: torch.device


@contextmanager
def start_scorers(settings: Settings, regions: int, log: Path) -> Iterator[Scorers]:
    """Start as many workers as there are cores and work for, which is the sum of all runs' `regions`."""
    count = max(1, min(settings.nprocs, regions // REGIONS_PER_WORKER))
    count = min(count, workers_that_fit()) if settings.device == "cuda" else count
    device = shared_device(settings.device, count)
    if count == 1:
        yield Scorers(map, device)
        return
    prepare = partial(_prepare, settings.verbose, log, device, count)
    with Pool(count, prepare, preload=GROUP_MODULES) as pool:
        yield Scorers(partial(_in_order, pool, count), device)


def _prepare(verbose: int, log: Path, device: torch.device, workers: int) -> None:
    start_logging(verbose, log)
    claim_card(device, workers)


def _in_order(pool: Pool, workers: int, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    if len(items) < FEWEST_SENT:
        yield from map(function, items)
        return
    size = max(1, min(MOST_IN_BATCH, len(items) // (4 * workers)))
    batches = enumerate(items[first : first + size] for first in range(0, len(items), size))
    early = {}
    due = 0
    # Pickled here, because a pipe's own pickler would move the network's tensors to shared memory, which may be scarce.
    for (number, _), outcome in pool.map(partial(_work, pickle.dumps(function)), batches):
        if isinstance(outcome, Lost):
            raise ChildProcessError(None, f"The group level stopped: {outcome}".removesuffix("."))
        if isinstance(outcome, Exception):
            raise outcome
        early[number], devices = outcome
        note_devices(devices)
        while due in early:
            yield from early.pop(due)
            due += 1


_unpickled = lru_cache(maxsize=1)(pickle.loads)


def _work(function: bytes, batch: tuple[int, Sequence[Any]]) -> tuple[list[Any], list[str]] | Exception:
    """Return the results of a batch, and where the network ran."""
    devices: dict[str, list[str]] = {}
    try:
        with noting_devices("batch", devices, otherwise=()):
            results = list(map(_unpickled(function), batch[1]))
    except Exception as error:
        logger.debug("Traceback", exc_info=error)
        return error
    return results, devices["batch"]
