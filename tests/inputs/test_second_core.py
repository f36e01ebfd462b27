"""An image that is read in a fork gives the same result, or the same error, and leaves no process behind."""

import os
import signal
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from bids_brainode.errors import InputError
from bids_brainode.inputs.second_core import read_while_importing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
FILE = Path(__file__)


@pytest.fixture
def unloaded(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    return ["colorsys"]


def test_a_large_result_comes_back_from_another_process(unloaded):
    process, content = read_while_importing(FILE, lambda: (os.getpid(), b"x" * 2**23), unloaded)
    assert process != os.getpid() and content == b"x" * 2**23
    assert "colorsys" in sys.modules and not Path(f"/proc/{process}").exists()


def test_with_nothing_to_import_there_is_no_fork():
    assert read_while_importing(FILE, os.getpid, ["os"]) == os.getpid()


def test_an_error_names_the_file(unloaded):
    with pytest.raises(InputError, match=r"test_second_core\.py cannot be read: invalid literal"):
        read_while_importing(FILE, lambda: int("one"), unloaded)


@pytest.mark.parametrize(
    ("die", "said"), [(lambda: os.kill(os.getpid(), signal.SIGKILL), "for memory"), (lambda: os._exit(3), "code 3")]
)
def test_a_reader_that_dies_is_no_result(unloaded, die, said):
    with pytest.raises(ChildProcessError, match=said):
        read_while_importing(FILE, die, unloaded)


def test_a_launcher_may_ignore_its_children(unloaded):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert read_while_importing(FILE, lambda: 1, unloaded) == 1
    finally:
        signal.signal(signal.SIGCHLD, before)


def test_where_a_fork_is_refused_this_process_reads(unloaded, monkeypatch):
    monkeypatch.setattr(os, "fork", Mock(side_effect=OSError(12, "Cannot allocate memory")))
    assert read_while_importing(FILE, os.getpid, unloaded) == os.getpid()


def test_a_failed_import_stops_the_reader(tmp_path):
    with pytest.raises(ImportError):
        read_while_importing(FILE, lambda: (time.sleep(20), (tmp_path / "read").touch()), ["no_such_module"])
    assert not (tmp_path / "read").exists()
