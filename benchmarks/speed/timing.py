"""Run the commands of a case, and measure their time and memory. Linux only."""

import compileall
import os
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import bids_brainode


@dataclass(frozen=True)
class Job:
    """One case's folder and options. With `tiny`, it only shows that the case still runs.

    `earlier` is another commit's files, to time beside this one's. `checkout` is the one that this job runs.
    """

    root: Path
    atlas: Path
    earlier: Path | None
    tiny: bool
    checkout: Path | None = None

    @property
    def output(self):
        return self.root.with_name(f"{self.root.name}-{self.checkout.name + '-' if self.checkout else ''}out")

    @property
    def commits(self):
        """This job for the earlier commit, if there is one, and then for the present one."""
        return [replace(self, checkout=self.earlier), self] if self.earlier else [self]

    def size(self, usual, tiny):
        return tiny if self.tiny else usual

    def level(self, title, level, *options, nprocs=2, again=False):
        """Time a level from nothing, or `again` over its earlier results."""
        if not again:
            shutil.rmtree(self.output if level == "participant" else self.output / "group", ignore_errors=True)
        command = ["bids-brainode", self.root, self.output, level, "--nprocs", nprocs, "--device", "cpu", *options]
        return measure(f"{title}, in {self.checkout.name}" if self.checkout else title, command, self.checkout)

    def beside_earlier(self, title, level, *options):
        """Time a level in each commit, and return their seconds."""
        times = [job.level(title, level, *options) for job in self.commits]
        if self.earlier:
            print(f"{title}: {times[1] / times[0]:.2f} x {self.earlier.name}", flush=True)
        return times


def compile_packages(earlier):
    """Write the bytecode that an installed package has, so that no commit is timed while it compiles."""
    for root in filter(None, [Path(bids_brainode.__file__).parents[1], earlier]):
        compileall.compile_dir(root / "bids_brainode", quiet=1)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def family_pss(pid):
    """Proportional set size of a process and its descendants, in bytes."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    own = sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return own + sum(map(family_pss, children))


def measure(title, command, checkout=None):
    """Print and return the seconds that `command` takes. With a `checkout`, it runs the package that is in there."""
    environment = os.environ | ({"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"} if checkout else {})
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL, env=environment)
    while process.poll() is None:
        asked = time.thread_time()
        peak = max(peak, family_pss(process.pid))
        # Counting the pages of a large job is slow, and must not take its cores.
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0.25, 50 * (time.thread_time() - asked)))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    taken = time.perf_counter() - start
    print(f"{title}: {taken:.1f} s, {peak / 1e9:.2f} GB", flush=True)
    return taken
