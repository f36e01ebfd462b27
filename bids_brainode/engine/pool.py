"""Worker processes under supervision: one that is killed costs its task alone."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar

from bids_brainode.memory import importing, reuse_memory

Task = TypeVar("Task")
Result = TypeVar("Result")
# What the group level's workers need. None of it may load matplotlib, which would write to HOME.
GROUP_MODULES = ("bids_brainode.group.job",)


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task whose worker died."""

    exit_code: int | None

    def __str__(self) -> str:
        if self.exit_code == -signal.SIGKILL:
            return "its worker was killed, most likely for memory. Ask for more memory, or lower --nprocs."
        return f"its worker died with exit code {self.exit_code}."


def start_fork_server(*modules: str) -> None:
    """Start the server that imports `modules` once for all forked workers, and do not wait for it."""
    multiprocessing.set_forkserver_preload(["bids_brainode.engine.fork_server", __name__, *modules])
    resource_tracker.ensure_running()
    # It would import from the current folder first, where this process may not, and Ctrl-C would print its traceback.
    search = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    before = {name: os.environ[name] for name in search if name in os.environ}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    os.environ.update(search)
    try:
        forkserver.ensure_running()
    finally:
        for name in search:
            del os.environ[name]
        os.environ.update(before)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


class Worker:
    """A process that imports `modules`, and then waits to join a pool.

    If it is `forked`, a fork server imports them once for all such workers. They must not touch CUDA as they load.
    """

    def __init__(self, *modules: str, forked: bool = False) -> None:
        # A fork of this process itself could use neither CUDA nor its BLAS threads safely.
        context: Any = multiprocessing.get_context("forkserver" if forked else "spawn")
        if forked:
            start_fork_server(*modules)
        self.connection, theirs = context.Pipe()
        self._process: BaseProcess = context.Process(
            target=_serve, args=(theirs, modules, dict(os.environ)), daemon=True
        )
        self._process.start()
        theirs.close()

    def close(self) -> int | None:
        """Stop the process, and return its exit code."""
        self._process.kill()
        self._process.join()
        self.connection.close()
        return self._process.exitcode


class Pool:
    """Up to `size` workers, which start when they are needed and then stay, so that each imports PyTorch once.

    Each calls `prepare` first. The `ready` ones were started ahead, and are taken before any other. The others are
    forked from a server that has imported `preload`, if that is given.
    """

    def __init__(
        self, size: int, prepare: Callable[[], None], ready: Iterable[Worker] = (), preload: Sequence[str] = ()
    ) -> None:
        self._size = size
        self._prepare = prepare
        self._ready = list(ready)
        self._preload = preload
        self._workers: dict[Connection, Worker] = {}
        self._busy: dict[Any, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in list(self._workers):
            self._stop(connection)
        self._busy = {}

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[tuple[Task, Result | Lost]]:
        """Yield each task with its result, as they finish. `function` handles its own exceptions.

        A new map ends any earlier one.
        """
        # Workers that an abandoned map left busy would answer its tasks in place of these.
        for connection in self._busy:
            self._stop(connection)
        waiting = deque(tasks)
        busy = self._busy = {}
        # A function may hold all of the controls' results, so each worker gets it only once.
        has_function: set[Connection] = set()
        while waiting or busy:
            if busy is not self._busy:
                raise RuntimeError("A later map has taken this one's workers.")
            while waiting and len(busy) < self._size:
                idle = next((each for each in self._workers if each not in busy), None)
                connection = idle or self._start()
                try:
                    connection.send((None if connection in has_function else function, waiting[0]))
                except OSError:
                    lost = Lost(self._stop(connection))
                    # If it died between tasks, another can try. If it could not even start, so may the next.
                    if not idle:
                        yield waiting.popleft(), lost
                    continue
                has_function.add(connection)
                busy[connection] = waiting.popleft()
            if busy:
                ready = wait(list(busy))
                connection = next(each for each in busy if each in ready)
                try:
                    result = connection.recv()
                except (EOFError, OSError):
                    result = Lost(self._stop(connection))
                yield busy.pop(connection), result

    def _start(self) -> Connection:
        worker = self._ready.pop() if self._ready else self._new_worker()
        self._workers[worker.connection] = worker
        # If it is dead already, sending its first task shows that.
        with suppress(OSError):
            worker.connection.send(self._prepare)
        return worker.connection

    def _new_worker(self) -> Worker:
        if self._preload:
            # The server needs a socket in the temporary folder, whose path on a cluster may be too long for one.
            with suppress(OSError, EOFError):
                return Worker(*self._preload, forked=True)
        return Worker()

    def _stop(self, connection: Connection) -> int | None:
        return self._workers.pop(connection).close()


def _serve(connection: Connection, modules: Sequence[str], environment: dict[str, str]) -> None:
    # A fork server may have been started for an earlier job of this process.
    os.environ.update(environment)
    reuse_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with importing():
        for module in modules:
            import_module(module)
    prepare = connection.recv()
    prepare()
    function: Any = None
    while True:
        given, task = connection.recv()
        function = given or function
        connection.send(function(task))


def _die_with_parent() -> None:
    wait([multiprocessing.parent_process().sentinel])  # type: ignore[union-attr]
    os._exit(1)
