"""Write docs/usage.md from the commands' parsers."""

import argparse
from pathlib import Path

from bids_brainode.cli import app, compare, demo, fetch, train

PAGE = Path(__file__).parents[1] / "docs" / "usage.md"
OPENING = """# Usage

<!-- Written by scripts/write_usage.py: edit the parsers instead. -->

Defaults are in brackets. Option names also take underscores, and labels may keep their `sub-`, `ses-` or `task-`.
The group level reads the participant level's settings from OUTPUT, so it needs none of the `clean` or `reconstruct`
options. See also the [inputs](inputs.md) and the [exit codes](outputs.md#when-things-go-wrong).
"""


def value_of(action):
    name = ", ".join(action.choices) if action.choices else action.metavar
    if action.nargs == 0:
        return ""
    return f"{{{name}}}" if action.choices else f"{name}..." if action.nargs in ("+", "*") else name


def section(command: argparse.ArgumentParser):
    positionals = [action for action in command._actions if not action.option_strings]
    call = " ".join(
        f"[{value_of(action)}]" if action.nargs in ("?", "*") else value_of(action) for action in positionals
    )
    lines = [
        f"## {command.prog}",
        "",
        command.description,
        "",
        "```text",
        f"{command.prog} {call} [options]",
        "```",
        "",
    ]
    lines += ["| Kind | Argument | Meaning |", "| --- | --- | --- |"]
    for group in command._action_groups:
        for place, action in enumerate(action for action in group._group_actions if action.dest != "help"):
            typed = " ".join(filter(None, [", ".join(action.option_strings), value_of(action)]))
            lines.append(f"| {group.title * (place == 0)} | `{typed}` | {action.help} |")
    return "\n".join(lines) + "\n"


def page():
    return "\n".join([OPENING, *(section(module.build_parser()) for module in (app, compare, train, fetch, demo))])


if __name__ == "__main__":
    PAGE.write_text(page())
