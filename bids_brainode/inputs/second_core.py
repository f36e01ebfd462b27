"""Reading an image while libraries load. Each takes seconds, and as threads they would queue for the interpreter."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from bids_brainode.files import reading
from bids_brainode.memory import importing

Result = TypeVar("Result")


def read_while_importing(path: Path, read: Callable[[], Result], modules: Sequence[str]) -> Result:
    """Call `read`, which reads `path`, in a fork of this process if there are `modules` to import meanwhile."""

    def checked() -> Result:
        with reading(path):
            return read()

    # The system libraries of macOS do not survive a fork.
    if all(module in sys.modules for module in modules) or sys.platform != "linux":
        return checked()
    with _forked(checked) as reader:
        with importing():
            for module in modules:
                import_module(module)
        try:
            outcome: Result | Exception = reader.recv()
        except (EOFError, OSError):
            raise MemoryError(f"The process that read {path} was killed, most likely for memory.") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@contextmanager
def _forked(work: Callable[[], Any]) -> Iterator[Connection]:
    """Yield a connection that gives the result of `work`, or its error. multiprocessing lets no worker have a child."""
    ours, theirs = Pipe()
    child = os.fork()
    if not child:
        ours.close()
        _answer(work, theirs)
    theirs.close()
    try:
        yield ours
    finally:
        ours.close()
        os.waitpid(child, 0)


def _answer(work: Callable[[], Any], parent: Connection) -> NoReturn:
    try:
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
        parent.send(work())
    except Exception as error:
        parent.send(error)
    finally:
        # Nothing of the parent's may be tidied up from here.
        os._exit(0)


def _end_with(parent: Connection) -> NoReturn:
    """Stop reading once the parent has closed its end, or has died."""
    parent.poll(None)
    os._exit(1)
