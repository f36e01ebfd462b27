"""The files that go with a run: sidecars, mask, confounds, and another tool's record of censoring."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bids_brainode.errors import InputError
from bids_brainode.io.entities import acquisition_of, entities_of, suffix_of, without
from bids_brainode.io.files import read_json
from bids_brainode.io.runs import Run


def sidecars(root: Path, run: Run, path: Path) -> list[Path]:
    """The JSON files that describe `path`, weakest first, by BIDS's inheritance principle.

    Weakest of all is a sidecar of the run's BOLD in another form: fMRIPrep's CIFTI files and XCP-D's
    series often leave their timing to it.
    """
    entities = entities_of(path).items()
    folders = [folder for folder in reversed(path.parents) if folder.is_relative_to(root)]
    inherited = [
        candidate
        for folder in folders
        for candidate in sorted(
            folder.glob(f"*{suffix_of(path)}*.json"), key=lambda item: (len(entities_of(item)), item)
        )
        if suffix_of(candidate) == suffix_of(path) and entities_of(candidate).items() <= entities
        if not candidate.name.startswith(".")
        and (path.name.endswith(".dtseries.nii") or candidate.stem.endswith(suffix_of(path)))
    ]
    if path.name.endswith(("_bold.nii", "_bold.nii.gz")):
        return inherited
    related = [
        sibling
        for sibling in run.siblings
        if sibling.name.endswith("_bold.json") and entities_of(sibling).get("desc") in ("preproc", "denoised")
    ]
    return related[:1] + inherited


def read_metadata(root: Path, run: Run, path: Path) -> dict[str, Any]:
    return {key: value for sidecar in sidecars(root, run, path) for key, value in read_json(sidecar).items()}


def find_confounds(run: Run) -> Path | None:
    endings = ("_desc-confounds_timeseries.tsv", "_desc-confounds_regressors.tsv")
    return _closest(run, lambda path: path.name.endswith(endings))


def require_confounds(run: Run) -> Path:
    if path := find_confounds(run):
        return path
    raise InputError(
        f"No confounds for {run.path.name}: sought {acquisition_of(run.path)}_desc-confounds_timeseries.tsv "
        f"(or _regressors.tsv) in {run.path.parent}."
    )


def find_mask(run: Run) -> Path | None:
    grid = without(entities_of(run.path), ("desc", "echo"))
    endings = ("_desc-brain_mask.nii", "_desc-brain_mask.nii.gz")
    return _closest(
        run, lambda path: path.name.endswith(endings) and without(entities_of(path), ("desc", "echo")) == grid
    )


def find_table(run: Run, suffix: str) -> Path | None:
    """The `outliers` or `motion` table that XCP-D, or this app, wrote beside the series."""
    return _closest(run, lambda path: path.name.endswith(f"_{suffix}.tsv"))


def input_files(root: Path, run: Run) -> list[Path]:
    """Every file that the run's results depend on."""
    if run.is_series:
        tables = [find_table(run, "outliers"), find_table(run, "motion")]
    else:
        confounds = find_confounds(run)
        described = confounds and confounds.with_suffix(".json")
        tables = [find_mask(run), confounds, described if described and described.exists() else None]
    described_by = [sidecar for path in run.data.values() for sidecar in sidecars(root, run, path)]
    return sorted({*run.data.values(), *described_by, *filter(None, tables)})


def _closest(run: Run, accept: Callable[[Path], bool]) -> Path | None:
    """Of the acquisition's files, the one whose name agrees best with the run's, in echo and part for example."""
    own = run.entities.items()
    candidates = [path for path in run.siblings if accept(path) and entities_of(path).get("part", "mag") == "mag"]
    return min(candidates, key=lambda path: (len(own ^ entities_of(path).items()), path.name), default=None)
