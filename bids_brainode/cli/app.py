"""`bids-brainode INPUT OUTPUT participant|group`: its options, and the Settings that they make."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from bids_brainode.cli.arguments import Parser, absolute, add_computing, granted_cores, limit_threads, number, run
from bids_brainode.settings import DEFAULT_ATLAS, STRATEGIES, Settings

AMOUNT, SHARE = number(float, 0), number(float, 0, 1)


def build_parser() -> Parser:
    parser = Parser(
        "bids-brainode", "Connectomes and anomaly reports from fMRIPrep derivatives. Defaults are in brackets."
    )
    parser.add_argument(
        "input_dir",
        metavar="INPUT",
        type=absolute,
        help="fMRIPrep's output, a BIDS dataset with derivatives/fmriprep, or a derivative with region time series",
    )
    parser.add_argument(
        "output_dir", metavar="OUTPUT", type=absolute, help="where results go; the group level reads them there"
    )
    parser.add_argument("level", choices=["participant", "group"], help="run participant first, then group")

    add = _section(parser, "select")
    many = {"nargs": "+", "action": "extend"}
    add("--participant-label", "only these people (all)", metavar="LABEL", type=_label("sub"), **many)
    add("--session-label --session-id", "only these sessions (all)", metavar="LABEL", type=_label("ses"), **many)
    add("--task-id -t", "only these tasks (all)", metavar="LABEL", type=_label("task"), **many)
    add("--space", "only BOLD in this space (the atlas's own)", metavar="LABEL", type=_space)
    add("--bids-filter-file", 'JSON whose "bold" entry is a PyBIDS query', metavar="FILE", type=absolute)

    add = _section(parser, "atlas")
    known = f"{DEFAULT_ATLAS}, Schaefer100 to Schaefer1000, Craddock200, Craddock400"
    add("--atlases", f"{known}, or a label image or dlabel file ({DEFAULT_ATLAS})", metavar="NAME_OR_PATH", **many)
    add("--atlas-cache", "folder that bids-brainode-fetch filled", metavar="DIR", type=absolute)

    add = _section(parser, "clean")
    add(
        "--denoise-strategy",
        "nuisance regressors; simple is 24 motion terms, white matter, CSF and drift",
        choices=STRATEGIES,
    )
    add("--confound-columns", "regress these columns instead of a strategy; * is a wildcard", metavar="NAME", **many)
    add("--fd-threshold --fd-thresh", "censor volumes that moved more; 0 is off", metavar="MM", type=AMOUNT)
    add("--dvars-threshold", "censor volumes with a higher standardised DVARS; 0 is off", metavar="X", type=AMOUNT)
    add(
        "--dummy-scans",
        "censor this many first volumes (auto: those that fMRIPrep found)",
        metavar="N",
        type=_dummy_scans,
    )
    add(
        "--min-time",
        "exclude a person with less time kept over the runs of a task and session",
        metavar="SECONDS",
        type=AMOUNT,
    )
    add("--max-censored", "exclude a run with a larger share censored", metavar="SHARE", type=SHARE)
    add("--min-dof", "exclude a run with fewer degrees of freedom left in the pass band", metavar="N", type=AMOUNT)
    add("--min-coverage", "a region with a smaller share of its voxels is n/a", metavar="SHARE", type=SHARE)
    add("--high-pass", "lower edge of the pass band; 0 is off", metavar="HZ", type=AMOUNT)
    add("--low-pass", "upper edge of the pass band; 0 is off", metavar="HZ", type=AMOUNT)

    add = _section(parser, "reconstruct")
    add("--reconstruction", "fill censored volumes by brainode, linear or spline", metavar="METHOD")
    add("--target-tr", "resample to this TR (native)", metavar="SECONDS", type=_target_tr)
    add("--models", "folder of weights from bids-brainode-train (bundled)", metavar="DIR", type=absolute)

    add = _section(parser, "norms")
    add(
        "--participants-file",
        "table of groups and covariates (INPUT's participants.tsv)",
        metavar="FILE",
        type=absolute,
    )
    add(
        "--group-column", "its column of group labels, or none (group, diagnosis, DX_GROUP or the like)", metavar="NAME"
    )
    add("--control-label", "the controls' label in that column (control, HC, TD, CN or the like)", metavar="LABEL")
    add(
        "--covariates",
        "columns to adjust for besides the acquisition, or none (whichever of site, age, sex, mean_fd exist)",
        metavar="NAME",
        nargs="*",
    )
    add("--reference", "score against the controls saved by a group level", metavar="DIR", type=absolute)

    group = parser.add_argument_group("run")
    add_computing(group)
    group.add_argument(
        "--work-dir", "-w", type=absolute, metavar="DIR", help="for temporary files (a hidden folder in OUTPUT)"
    )
    group.add_argument(
        "--same-study",
        action="store_true",
        help="INPUT is the study in OUTPUT, although all its files changed: replace their results",
    )
    group.add_argument("--no-reports", dest="reports", action="store_false", help="write no HTML")
    group.add_argument(
        "--skip-bids-validation",
        "--skip-bids-validator",
        action="store_true",
        help="has no effect: no validator is run",
    )
    group.add_argument("--notrack", action="store_true", help="has no effect: nothing is ever tracked")
    return parser


def parse_settings(arguments: list[str] | None) -> Settings:
    parser = build_parser()
    given = {name: value for name, value in vars(parser.parse(arguments)).items() if value is not None}
    if {"denoise_strategy", "confound_columns"} <= given.keys():
        parser.error("give --denoise-strategy or --confound-columns, not both")
    if given.get("covariates") == ["none"]:
        given["covariates"] = []
    given.setdefault("nprocs", granted_cores())
    values: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    settings = Settings(**{field.name: values[field.name] for field in fields(Settings) if field.name in values})
    if 0 < settings.low_pass <= settings.high_pass:
        parser.error(f"--high-pass {settings.high_pass:g} must be under --low-pass {settings.low_pass:g}")
    return settings


def _section(parser: Parser, title: str) -> Callable[..., None]:
    """Options take their default from Settings, and their help shows it."""
    group = parser.add_argument_group(title)

    def add(spellings: str, text: str, **details: Any) -> None:
        action = group.add_argument(*spellings.split(), **details)
        default = getattr(Settings, action.dest)
        action.help = (
            text if default in (None, ()) else f"{text} ({format(default, 'g' if isinstance(default, float) else '')})"
        )

    return add


def _label(entity: str) -> Callable[[str], str]:
    return lambda text: text.removeprefix(f"{entity}-")


def _space(text: str) -> str:
    if ":" in text:
        raise argparse.ArgumentTypeError("takes the template's name alone; choose res or cohort in --bids-filter-file")
    return text.removeprefix("space-")


def _dummy_scans(text: str) -> int | None:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be auto or a whole number, not {text}")
    return None if text == "auto" else int(text)


def _target_tr(text: str) -> float | None:
    try:
        return None if text == "native" else number(float, 0.05, 30)(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be native or a number of seconds, not {text}") from None


def main(arguments: list[str] | None = None) -> int:
    settings = parse_settings(arguments)
    command = ["bids-brainode", *(sys.argv[1:] if arguments is None else arguments)]
    # Runs are spread over processes. One thread in each also keeps results the same for any --nprocs.
    limit_threads(1)
    return run("bids-brainode", settings.verbose, lambda: _run_level(settings, command))


def _run_level(settings: Settings, command: list[str]) -> int:
    from bids_brainode.io.provenance import Job

    if settings.level == "participant":
        from bids_brainode.workflows.participant import run_participant_level

        return run_participant_level(settings, Job(command))
    from bids_brainode.workflows.group import run_group_level

    return run_group_level(settings, Job(command))
