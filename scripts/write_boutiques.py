"""Write boutiques.json from the app's parser."""

import argparse
import json
from pathlib import Path

from bids_brainode import __version__
from bids_brainode.cli import app
from bids_brainode.cli.arguments import absolute

DESCRIPTOR = Path(__file__).parents[1] / "boutiques.json"
# The ids that the BIDS-App execution draft reserves.
RESERVED = {
    "input_dir": "InputDataset",
    "output_dir": "OutputLocation",
    "level": "AnalysisLevel",
    "help": "Help",
    "version": "ToolVersion",
    "participant_label": "SubjectLabel",
    "task_id": "TaskLabel",
}
EXIT_CODES = {
    1: "Some runs failed, or the disk is full.",
    2: "Bad usage.",
    16: "The dataset, or a file that the whole job needs, is not usable.",
    18: "Nothing matched the selection.",
    130: "Interrupted.",
}
# Boutiques wants a File to exist before the job.
MADE_BY_THE_JOB = ("output_dir", "work_dir")


def describe(action: argparse.Action):
    """Defaults stay in the description: as values, Boutiques would type them, and some options exclude others."""
    flag = next((spelling for spelling in action.option_strings if spelling.startswith("--")), None)
    name = (flag or action.dest).strip("-").replace("-", " ").replace("_", " ")
    identifier = RESERVED.get(action.dest, name.title().replace(" ", ""))
    entry = {"id": identifier, "name": name.capitalize(), "description": action.help, "type": "String"}
    numeric = getattr(action.type, "__name__", None)
    if action.nargs == 0:
        entry["type"] = "Flag"
    elif action.type is absolute and action.dest not in MADE_BY_THE_JOB:
        entry["type"] = "File"
    elif numeric in ("number", "whole number"):
        entry |= {"type": "Number", "integer": numeric == "whole number"}
    if action.choices:
        entry["value-choices"] = list(action.choices)
    if action.nargs in ("+", "*"):
        entry["list"] = True
    if action.dest == "input_dir":
        entry |= {"list": True, "min-list-entries": 1, "max-list-entries": 1}
    return (
        entry | {"optional": bool(flag), "value-key": f"[{identifier}]"} | ({"command-line-flag": flag} if flag else {})
    )


def descriptor():
    parser = app.build_parser()
    # Positional arguments go first, or a list would swallow them.
    inputs = [describe(action) for action in sorted(parser._actions, key=lambda action: bool(action.option_strings))]
    content = {
        "name": parser.prog,
        "description": parser.description,
        "author": "The bids-brainode developers",
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [{"id": "Derivatives", "name": "The derivatives", "path-template": "[OutputLocation]"}],
        "error-codes": [{"code": code, "description": meaning} for code, meaning in EXIT_CODES.items()],
        "tags": {"domain": ["neuroinformatics", "fmri"], "bids": True},
    }
    return json.dumps(content, indent=4) + "\n"


if __name__ == "__main__":
    DESCRIPTOR.write_text(descriptor())
