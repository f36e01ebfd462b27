"""Reading an image while libraries load. Each takes seconds, and as threads they would queue for the interpreter."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from signal import SIGKILL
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
    outcome: list[Result | Exception] = []
    ours, theirs = Pipe()
    with ours, theirs:
        try:
            # multiprocessing lets no worker have a child.
            child = os.fork()
        except OSError:
            return checked()
        if not child:
            ours.close()
            _answer(checked, theirs)
        theirs.close()
        try:
            with importing():
                for module in modules:
                    import_module(module)
            with suppress(EOFError, OSError):
                outcome = [ours.recv()]
        finally:
            ours.close()
            exit_code = _exit_code(child)
    if not outcome:
        cause = "was killed, most likely for memory" if exit_code == -SIGKILL else f"died with exit code {exit_code}"
        raise ChildProcessError(None, f"The process that read {path} {cause}")
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _exit_code(child: int) -> int | None:
    """Wait for a child to end. Its code is unknown if the job's launcher ignores SIGCHLD."""
    with suppress(ChildProcessError):
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return None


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
