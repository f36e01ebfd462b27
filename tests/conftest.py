import logging
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock

os.environ["NIPYPE_NO_ET"] = "1"
# As the app does, before NumPy is imported: results then agree bit for bit with its subprocesses'.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

import hypothesis
import pytest
from filelock import FileLock

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis.settings.load_profile("seeded")


# A test that uses one of these is slow, whether or not it is marked so.
SLOW_FIXTURES = {"app", "demo", "benchmark", "shared_data"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        slow = {item for item in items if item.get_closest_marker("slow") or SLOW_FIXTURES & set(item.fixturenames)}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(scope="session")
def shared_data():
    """Real data that cannot be redistributed with the code: see docs/architecture.md."""
    folder = Path(os.environ.get("BIDS_BRAINODE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}")
    return folder


@dataclass(frozen=True)
class Demo:
    input: Path
    output: Path
    atlas: Path
    printed: str


@pytest.fixture(scope="session")
def demo(tmp_path_factory, worker_id):
    """`bids-brainode-demo`, run once. Tests copy what they change.

    To spare the wait while developing, set BIDS_BRAINODE_TEST_DEMO to a folder: its finished runs are reused.
    """
    # Under pytest-xdist, the workers' folders have one parent, and the first of them to get here runs the demo.
    root = tmp_path_factory.getbasetemp().parents[0] if worker_id != "master" else tmp_path_factory.getbasetemp()
    folder, printed = Path(os.environ.get("BIDS_BRAINODE_TEST_DEMO") or root / "demo"), root / "demo.txt"
    with FileLock(root / "demo.lock"):
        if not printed.exists():
            done = subprocess.run(["bids-brainode-demo", folder], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed.write_text(done.stdout)
    atlas = next(folder.glob("fmriprep/sourcedata/*.nii.gz"))
    return Demo(folder / "fmriprep", folder / "brainode", atlas, printed.read_text())


@pytest.fixture
def demo_output(demo, tmp_path):
    return Path(shutil.copytree(demo.output, tmp_path / "brainode"))


class InlinePool:
    """Stands in for the worker pool, so that a test does not wait for a new process to import PyTorch."""

    def __init__(self, size, prepare, ready=(), preload=()):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def map(self, function, tasks):
        return ((task, function(task)) for task in tasks)


@pytest.fixture
def app(monkeypatch, capsys):
    """Run `bids-brainode` in this process, without reports unless asked, check its exit code, and return its log."""
    from bids_brainode.cli.app import main

    monkeypatch.setattr("bids_brainode.workflows.participant.Pool", InlinePool)
    monkeypatch.setattr("bids_brainode.engine.group_workers.REGIONS_PER_WORKER", 10**9)
    monkeypatch.setattr("bids_brainode.engine.pool.Worker", Mock())
    monkeypatch.setattr("bids_brainode.engine.pool.start_fork_server", Mock())
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments, code=0, reports=False):
        try:
            ended = main([*map(str, arguments), *([] if reports else ["--no-reports"])])
        except SystemExit as stop:
            ended = stop.code
        said = capsys.readouterr().err
        assert ended == code, said
        assert "Traceback" not in said and "Unexpected" not in said, said
        return said

    yield run
    logging.basicConfig(handlers=[logging.NullHandler()], force=True)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
