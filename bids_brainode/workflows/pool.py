"""Worker processes under supervision: one that is killed costs its task alone."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task whose worker died."""

    exit_code: int | None

    def __str__(self) -> str:
        if self.exit_code == -signal.SIGKILL:
            return "its worker was killed, most likely for memory. Ask for more memory, or lower --nprocs."
        return f"its worker died with exit code {self.exit_code}."


class Pool:
    """Up to `size` workers, which start when they are needed and then stay, so that each imports PyTorch once."""

    def __init__(self, size: int, prepare: Callable[[], None]) -> None:
        self._size, self._prepare = size, prepare
        self._workers: dict[Connection, BaseProcess] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in list(self._workers):
            self._stop(connection)

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[Task, Result | Lost]]:
        """Yield each task with its result, as they finish. `function` handles its own exceptions."""
        waiting = deque(tasks)
        busy: dict[Any, Task] = {}
        while waiting or busy:
            while waiting and len(busy) < self._size:
                connection = next((idle for idle in self._workers if idle not in busy), None) or self._start()
                try:
                    connection.send((function, waiting[0]))
                except OSError:
                    # It died between tasks, so this task is not to blame.
                    self._stop(connection)
                    continue
                busy[connection] = waiting.popleft()
            ready: list[Any] = wait(list(busy))
            for connection in ready:
                try:
                    result = connection.recv()
                except (EOFError, OSError):
                    result = Lost(self._stop(connection))
                yield busy.pop(connection), result

    def _start(self) -> Connection:
        # Forked processes can use neither CUDA nor the parent's BLAS threads safely.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._prepare), daemon=True)
        process.start()
        theirs.close()
        self._workers[ours] = process
        return ours

    def _stop(self, connection: Connection) -> int | None:
        process = self._workers.pop(connection)
        process.kill()
        process.join()
        connection.close()
        return process.exitcode


def _serve(connection: Connection, prepare: Callable[[], None]) -> None:
    # Imports and figures make so many objects that collecting them as often as usual costs a tenth of the time.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    prepare()
    while True:
        function, task = connection.recv()
        connection.send(function(task))


def _die_with_parent() -> None:
    wait([multiprocessing.parent_process().sentinel])  # type: ignore[union-attr]
    os._exit(1)
