"""`bids-brainode INPUT OUTPUT participant|group`: its options, and the Settings that they make."""

import argparse
import re
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from bids_brainode.cli.arguments import Parser, absolute, add_computing, granted_cores, limit_threads, number, run
from bids_brainode.engine import pool
from bids_brainode.memory import importing, reuse_memory
from bids_brainode.settings import (
    DEFAULT_ATLAS,
    HEAD_RADII,
    MAPS,
    MOTION_FILTERS,
    STRATEGIES,
    TASK_MODELS,
    WIDEST_SMOOTHING,
    Settings,
    motion_filter_problem,
)

AMOUNT = number(float, 0)
SHARE = number(float, 0, 1)
COUNT = number(int, 0)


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

    add("--raw-dataset", "the BIDS dataset with the events (the one around INPUT)", metavar="DIR", type=absolute)
    add(
        "--lesion-masks",
        "where to seek lesion masks besides INPUT and the raw dataset, or none to use no mask",
        metavar="DIR",
        type=_folder_or_none,
    )

    add = _section(parser, "atlas")
    known = f"{DEFAULT_ATLAS}, Schaefer100 to Schaefer1000 (add x17 for 17 networks), Craddock200, Craddock400"
    files = "a label image, a dlabel file, a 4D image of maps or a table of spheres"
    add("--atlases", f"{known}, or {files} ({DEFAULT_ATLAS})", metavar="NAME_OR_PATH", **many)
    add("--atlas-cache", "folder that bids-brainode-fetch filled", metavar="DIR", type=absolute)

    add = _section(parser, "clean")
    add(
        "--denoise-strategy",
        "nuisance regressors; simple is 24 motion terms, white matter, CSF and drift",
        choices=STRATEGIES,
    )
    add("--confound-columns", "regress these columns instead of a strategy; * is a wildcard", metavar="NAME", **many)
    add("--task-regression", "also regress the responses to the run's events", choices=TASK_MODELS)
    add("--fd-threshold --fd-thresh", "censor volumes that moved more; 0 is off", metavar="MM", type=AMOUNT)
    add("--dvars-threshold", "censor volumes with a higher standardised DVARS; 0 is off", metavar="X", type=AMOUNT)
    add("--motion-filter-type", "take breathing out of FD; auto finds it at a TR under 1.5 s", choices=MOTION_FILTERS)
    add("--band-stop-min", "in breaths a minute: where lp cuts, or the notch starts", metavar="BPM", type=AMOUNT)
    add("--band-stop-max", "where the notch ends", metavar="BPM", type=AMOUNT)
    add("--head-radius", "turns rotations into FD; less for children", metavar="MM", type=number(float, *HEAD_RADII))
    add("--censor-before", "also censor this many volumes before each over a threshold", metavar="N", type=COUNT)
    add("--censor-after", "and this many after it", metavar="N", type=COUNT)
    add("--min-stretch", "censor the stretches left that are shorter", metavar="SECONDS", type=AMOUNT)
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

    add = _section(parser, "voxel maps")
    add("--maps", "also write the denoised image, ALFF with fALFF, or ReHo", choices=MAPS, **many)
    add("--seeds", "also map the correlations of a region's name, x,y,z in mm, or a mask", metavar="SEED", **many)
    # argparse would take the seed -2,-50,26 for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    add(
        "--smoothing",
        "in mm, within the brain, before every map but ReHo; 0 is off",
        metavar="FWHM",
        type=number(float, 0, WIDEST_SMOOTHING),
    )

    add = _section(parser, "leave out of the group level")
    add("--exclude-label", "people, as 07, or runs, as 07_run-2", metavar="LABEL", type=_label("sub"), **many)
    add("--max-mean-fd", "runs with a higher mean FD (off)", metavar="MM", type=AMOUNT)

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
    add("--family-column", "its column that says who is related, or none (family_id or the like)", metavar="NAME")
    add(
        "--baseline-session",
        "the session that later ones are set against (the first in time)",
        metavar="LABEL",
        type=_label("ses"),
    )
    add("--reference", "score against the controls saved by a group level", metavar="DIR", type=absolute)

    add = _section(parser, "group statistics")
    add("--analysis", "keep this job's results in group/analysis-NAME, and change nothing else", metavar="NAME")
    add("--test", "columns, session, task or interactions such as group:age, or none (group)", metavar="TERM", **many)
    add(
        "--reference-level",
        "what a test compares with, as in group=meningioma; the norms keep their controls",
        metavar="COLUMN=LEVEL",
        type=_reference_level,
        **many,
    )
    add("--predict", "columns to predict from the connectomes, in held-out people", metavar="COLUMN", **many)
    add(
        "--connectome", "pearson, scrubbed, broadband, partial or tangent (pearson; tangent to predict)", metavar="KIND"
    )
    add("--edges-within", "test only the edges among these regions or networks", metavar="NAME", **many)
    add("--edges-from", "test only the edges that touch these regions or networks", metavar="NAME", **many)
    add(
        "--measures",
        "regional or graph measures to test and export too, such as falff or efficiency",
        metavar="NAME",
        **many,
    )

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
    group.add_argument("--no-reports", dest="reports", action="store_false", help="write no HTML and no figures")
    group.add_argument(
        "--skip-bids-validation",
        "--skip-bids-validator",
        action="store_true",
        help="has no effect: no validator is run",
    )
    group.add_argument("--notrack", action="store_true", help="has no effect: nothing is ever tracked")
    return parser


def parse_settings(arguments: list[str] | None) -> Settings:
    """Parse the command's arguments, and refuse those that contradict each other."""
    parser = build_parser()
    given = {name: value for name, value in vars(parser.parse(arguments)).items() if value is not None}
    if {"denoise_strategy", "confound_columns"} <= given.keys():
        parser.error("give --denoise-strategy or --confound-columns, not both")
    for name in ("covariates", "test"):
        if given.get(name) == ["none"]:
            given[name] = []
    if any(":" in name for name in given.get("predict", ())):
        parser.error("--predict takes single columns, not interactions")
    given.setdefault("nprocs", granted_cores())
    values: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    settings = Settings(**{field.name: values[field.name] for field in fields(Settings) if field.name in values})
    if 0 < settings.low_pass <= settings.high_pass:
        parser.error(f"--high-pass {settings.high_pass:g} must be under --low-pass {settings.low_pass:g}")
    if problem := motion_filter_problem(settings.motion_filter_type, settings.band_stop_min, settings.band_stop_max):
        parser.error(problem)
    return settings


def _section(parser: Parser, title: str) -> Callable[..., None]:
    """Start a section of the help, and return the function that adds its options, with the defaults of Settings."""
    group = parser.add_argument_group(title)

    def add(spellings: str, text: str, **details: Any) -> None:
        action = group.add_argument(*spellings.split(), **details)
        default = getattr(Settings, action.dest)
        if default in (None, ()):
            action.help = text
        elif isinstance(default, float):
            action.help = f"{text} ({default:g})"
        else:
            action.help = f"{text} ({default})"

    return add


def _label(entity: str) -> Callable[[str], str]:
    """Make an argument type for a BIDS label, with or without its entity, as in `sub-01` or `01`."""
    return lambda text: text.removeprefix(f"{entity}-")


def _folder_or_none(text: str) -> Path | str:
    return "none" if text.casefold() == "none" else absolute(text)


def _space(text: str) -> str:
    if ":" in text:
        raise argparse.ArgumentTypeError("takes the template's name alone; choose res or cohort in --bids-filter-file")
    return text.removeprefix("space-")


def _reference_level(text: str) -> str:
    column, _, level = text.partition("=")
    if not (column and level):
        raise argparse.ArgumentTypeError(f"must be a column and its level, such as group=meningioma, not {text}")
    return text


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
    """Run the participant or the group level. Its imports wait until here, so that --help is quick."""
    reuse_memory()
    if settings.level == "group" and settings.nprocs > 1:
        # The workers' imports take a second core while this process makes its own. Without a server, each has to.
        with suppress(OSError):
            pool.start_fork_server(*pool.GROUP_MODULES)
    if settings.level == "group":
        with importing():
            from bids_brainode.group.job import run_group_level
            from bids_brainode.group.named import run_named_analysis
            from bids_brainode.outputs.provenance import Job

        run_group = run_group_level if settings.analysis is None else run_named_analysis
        return run_group(settings, Job(command))
    # The first worker imports its libraries while this process imports its own, and finds the runs.
    with closing(pool.Worker("bids_brainode.workflows.participant", "bids_brainode.workflows.processing")) as worker:
        from bids_brainode.outputs.provenance import Job
        from bids_brainode.workflows.participant import run_participant_level

        return run_participant_level(settings, Job(command), [worker])
