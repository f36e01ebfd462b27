"""Each script runs to its end at a tiny size. No time is asserted."""

import re
import sys

import pytest

from benchmarks.speed import app as commands
from benchmarks.speed import timing
from bids_brainode.cli import compare, train


@pytest.mark.parametrize("case", [case.__name__ for case in commands.CASES])
def test_commands(benchmark, app, atlas, tmp_path, monkeypatch, case):
    def in_this_process(title, command, checkout=None):
        name, *arguments = map(str, command)
        if name == "bids-brainode":
            app(*arguments, *["--reconstruction", "linear"] * ("participant" in arguments))
        elif name == sys.executable:
            monkeypatch.setattr(sys, "argv", arguments[1:])
            exec(arguments[1])
        else:
            assert {"bids-brainode-train": train, "bids-brainode-compare": compare}[name].main(arguments) == 0
        titles.append(title)
        return 1

    titles = []
    for module in (commands, timing):
        monkeypatch.setattr(module, "measure", in_this_process)
    printed = benchmark("speed.app", tmp_path, atlas, "--tiny", "--cases", case)
    if case in ("finding", "extraction"):
        assert re.search(r"(files|4 atlases): \d", printed)
    else:
        assert titles and list(tmp_path.glob("*-out/sub-*/**/*_relmat.tsv"))


def test_the_memory_of_a_process_includes_its_children(capsys):
    child = "import time; held = b'x' * 200_000_000; time.sleep(1)"
    timing.measure(
        "both", [sys.executable, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"]
    )
    assert 0.2 <= float(re.search(r"([\d.]+) GB", capsys.readouterr().out)[1]) < 0.3


@pytest.mark.slow
def test_functions(benchmark):
    printed = benchmark("speed.functions", "--volumes", 200, "--regions", 14, "--people", 20)
    assert "10 x regions" in printed and printed.count(" ms, ") == 4 * 12


def test_group(benchmark):
    assert "ratio: [" in benchmark("speed.group", "--people", 20, "--regions", 14, "--permutations", 50, "--covariates")


def test_reconstruction(benchmark):
    assert re.search(r"300 +400 +volumes +\d", benchmark("speed.reconstruction", "--cases", 0))
