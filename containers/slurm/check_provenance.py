"""Check, from an output folder's provenance, that the recipe's jobs ran as it promises."""

import argparse
import json
import sys
from pathlib import Path


def find_fault(output: Path, jobs: int, cores: int) -> "str | None":
    activities = [json.loads(path.read_text())["Activities"][0] for path in output.glob("prov/*_act.json")]
    tasks, groups = (
        [activity for activity in activities if activity["Settings"]["level"] == level]
        for level in ("participant", "group")
    )
    if (len(tasks), len(groups)) != (jobs, 1):
        return f"{len(tasks)} participant jobs and {len(groups)} group jobs ran, not {jobs} and 1"
    if any(activity.get("ExitCode") != 0 for activity in activities):
        return "a job failed or was killed"
    if max(task["StartedAtTime"] for task in tasks) >= min(task["EndedAtTime"] for task in tasks):
        return "the participant jobs did not all run at once"
    if groups[0]["StartedAtTime"] < max(task["EndedAtTime"] for task in tasks):
        return "the group job did not wait for the participant jobs"
    if any(task["Settings"]["nprocs"] != cores for task in tasks):
        return f"--nprocs did not default to the grant of {cores}"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--jobs", type=int, required=True, help="participant jobs that should have run at once")
    parser.add_argument("--cores", type=int, required=True, help="granted to each of them")
    options = parser.parse_args()
    fault = find_fault(options.output, options.jobs, options.cores)
    sys.exit(fault and f"{options.output.resolve()}: {fault}.")
