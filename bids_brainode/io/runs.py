"""Turning a dataset's files into runs, each with the atlases that it can serve."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bids_brainode.errors import InputError, NothingMatchedError
from bids_brainode.io.atlases import Atlas
from bids_brainode.io.dataset import Dataset
from bids_brainode.io.entities import (
    VARIANTS,
    Entities,
    acquisition_of,
    entities_of,
    scan_of,
    spelled_alike,
    stem_of,
    suffix_of,
    template_of,
    unpadded,
    without,
)
from bids_brainode.io.spaces import choice_note, choose_image, missing_space, rivals_of
from bids_brainode.settings import Settings

# giga_connectome 0.5 starts `desc` with the atlas's size, and goes on with the denoising strategy.
SIZE = re.compile(r"\d+Parcels(\d+Networks)?|\d+dimensions|(\d+|ROI|ATOM)(?=Simple|Scrubbing|Acompcor|Icaaroma)")


@dataclass(frozen=True)
class Run:
    """One acquisition in one space.

    `data` maps each atlas's label to the file that holds its signal: one image for all of them, or a
    table each. `siblings` are all the files of the acquisition. A run with a `problem` can only fail.
    `copies` gives the other names under which a file of `data` is stored; they must hold the same.
    `region_tables` are the dataset's descriptions of the series' regions, by label.
    """

    data: dict[str, Path]
    siblings: tuple[Path, ...]
    problem: str | None = None
    copies: dict[Path, list[Path]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    region_tables: dict[str, Path] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return next(iter(self.data.values()))

    @property
    def is_series(self) -> bool:
        return self.path.suffix == ".tsv"

    @property
    def entities(self) -> Entities:
        return _source_entities(self.path)

    @property
    def name(self) -> str:
        return stem_of(self.entities)


def select_files(dataset: Dataset, files: Sequence[Path], passing: set[Path], settings: Settings) -> list[Path]:
    """The preprocessed images that the options select or, in a dataset that has none, the region series."""
    usable = [path for path in files if is_image(path)] or _series_files(files, dataset)
    if not usable:
        raise InputError(f"{dataset.root} holds nothing to analyse: {_why_nothing(files)}")
    wanted = {"ses": settings.session_label, "task": settings.task_id}
    selected = [
        path
        for path in usable
        if path in passing and all(entities_of(path).get(key) in values for key, values in wanted.items() if values)
        if not settings.space or _is_in(path, settings.space)
    ]
    if not selected:
        raise NothingMatchedError(f"No run matches the selection. {_inventory(usable)}")
    # A mistyped label among several would otherwise go unnoticed.
    if idle := sorted(set(settings.participant_label) - {entities_of(path)["sub"] for path in selected}):
        raise NothingMatchedError(
            f"No run of participant {', '.join(idle)} matches the selection. {_inventory(usable)}"
        )
    return selected


def image_runs(images: Sequence[Path], files: Sequence[Path], atlases: Sequence[Atlas]) -> list[Run]:
    """Give each atlas the best image of each acquisition. Atlases that agree on one share its reading."""
    for atlas in atlases:
        if choose_image(images, atlas) is None:
            raise NothingMatchedError(f"{missing_space(images, atlas)} {_inventory(images, spaces=False)}")
    siblings = _siblings(files)
    runs = []
    for acquisition, candidates in _by_acquisition(images).items():
        served: dict[Path, list[Atlas]] = defaultdict(list)
        for atlas in atlases:
            if image := choose_image(candidates, atlas):
                served[image].append(atlas)
            else:
                runs.append(Run({atlas.label: candidates[0]}, (), missing_space(candidates, atlas)))
        for image, (atlas, *others) in served.items():
            data = {each.label: image for each in (atlas, *others)}
            copies = _copies([image, *rivals_of(image, candidates, atlas)])
            notes = tuple(filter(None, [choice_note(image, candidates, atlas)]))
            runs.append(Run(data, siblings[acquisition], copies=copies, notes=notes))
    _refuse_variants([run for run in runs if not run.problem])
    return runs


def series_labels(tables: Sequence[Path]) -> dict[Path, str]:
    """Each table's atlas. Where several sizes of an atlas lie side by side, the label goes on with the size."""
    parts = {}
    for path in tables:
        entities = entities_of(path)
        size = SIZE.match(entities.get("desc", ""))
        version = (entities.get("seg", "") if "atlas" in entities else "") + (size[0] if size else "")
        parts[path] = entities.get("atlas") or entities["seg"], version
    sizes = Counter(atlas for atlas, _ in set(parts.values()))
    return {path: atlas + version * (sizes[atlas] > 1) for path, (atlas, version) in parts.items()}


def series_runs(labels: Mapping[Path, str], files: Sequence[Path]) -> list[Run]:
    siblings = _siblings(files)
    versions: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path, label in labels.items():
        versions[acquisition_of(path), label].append(path)
    runs: dict[str, Run] = {}
    for (acquisition, label), paths in versions.items():
        run = runs.setdefault(stem_of(_source_entities(paths[0])), Run({}, siblings[acquisition]))
        run.data[label] = paths[0]
        run.copies.update(_copies(paths))
    _refuse_variants(list(runs.values()))
    return list(runs.values())


def _copies(paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """Files that serve one run and atlas equally well may only differ in how their names are spelled."""
    first, *others = paths
    for other in others:
        if spelled_alike(other) != spelled_alike(first):
            raise InputError(_two_versions(first, other))
    return {first: others} if others else {}


def _refuse_variants(runs: Sequence[Run]) -> None:
    """Reconstructions are each processed. Of other variants of a scan, only the user knows the right one."""
    seen: dict[tuple[str, str | None], Path] = {}
    for run in runs:
        other = seen.setdefault((scan_of(run.entities), run.entities.get("rec")), run.path)
        if acquisition_of(other) != acquisition_of(run.path):
            raise InputError(_two_versions(other, run.path))


def _two_versions(first: Path, second: Path) -> str:
    own, other = sorted(map(entities_of, (first, second)), key=len)
    keys = [key for key in own | other if unpadded(own).get(key) != unpadded(other).get(key)]
    example = json.dumps({"bold": {key: own.get(key) for key in keys}})
    return (
        f"{first.name} and {second.name} are two versions of one scan, which must count once. "
        f"Choose one with {'--space, or with ' * ('space' in keys)}--bids-filter-file and a file that holds {example}."
    )


def _siblings(files: Sequence[Path]) -> dict[str, tuple[Path, ...]]:
    """Each acquisition's files, and those that all variants of its scan share, such as one table of confounds."""
    groups = _by_acquisition(files)
    shared: dict[str, list[Path]] = defaultdict(list)
    for paths in groups.values():
        # Files beside a signal of their own are that signal's.
        if not any(is_image(path) or _names_series(path) for path in paths):
            shared[scan_of(entities_of(paths[0]))] += paths
    for acquisition, paths in groups.items():
        own = entities_of(paths[0])
        for path in shared[scan_of(own)]:
            variant = {key: value for key, value in entities_of(path).items() if key in VARIANTS}
            if path not in paths and variant.items() <= own.items():
                groups[acquisition] += (path,)
    return groups


def _is_in(path: Path, space: str) -> bool:
    (wanted, cohort), own = template_of({"space": space.replace(":cohort-", "+")}), template_of(entities_of(path))
    return wanted == own[0] and cohort in (None, own[1])


def _names_series(path: Path) -> bool:
    return path.name.endswith("_timeseries.tsv") and bool({"atlas", "seg"} & entities_of(path).keys())


def _source_entities(path: Path) -> Entities:
    return without(entities_of(path), ("atlas", "seg", "stat", "desc"))


def is_image(path: Path) -> bool:
    entities = entities_of(path)
    if entities.get("part", "mag") != "mag":
        return False
    if path.name.endswith("_bold.dtseries.nii"):
        return entities.get("desc", "preproc") == "preproc"
    return path.name.endswith(("_bold.nii", "_bold.nii.gz")) and entities.get("desc") == "preproc"


def _series_files(files: Sequence[Path], dataset: Dataset) -> list[Path]:
    tables = [path for path in files if _is_series(path, dataset)]
    if not dataset.made_by("xcpd"):
        return tables
    # XCP-D can add a concatenation of the runs, named without what tells them apart. It would count them twice.
    names = [entities_of(path) for path in tables]
    drops = [("run",), ("dir",), ("run", "dir"), ("run", "dir", "acq")]
    combined = {stem_of(without(name, keys)) for name in names for keys in drops if all(key in name for key in keys)}
    return [path for path, name in zip(tables, names, strict=True) if stem_of(name) not in combined]


def _is_series(path: Path, dataset: Dataset) -> bool:
    entities = entities_of(path)
    if not _names_series(path):
        return False
    if dataset.made_by("bidsbrainode"):
        return entities.get("desc") == "denoised"
    return entities.get("stat", "mean") == "mean" and entities.get("desc") != "reconstructed"


def _by_acquisition(files: Iterable[Path]) -> dict[str, tuple[Path, ...]]:
    groups: dict[str, tuple[Path, ...]] = defaultdict(tuple)
    for path in files:
        groups[acquisition_of(path)] += (path,)
    return groups


def _why_nothing(files: Sequence[Path]) -> str:
    suffixes = {suffix_of(path) for path in files}
    if "preproc" in suffixes:
        return "its files are named as by fMRIPrep before version 1.2. Preprocess again with a newer fMRIPrep."
    if "boldref" in suffixes or any(entities_of(path).get("desc") == "confounds" for path in files):
        return (
            "it has no *_desc-preproc_bold.nii[.gz], as after fMRIPrep's --level minimal or resampling. "
            "Run fMRIPrep with --level full and --output-spaces MNI152NLin2009cAsym."
        )
    if "bold" in suffixes:
        return "its BOLD images are not preprocessed. Run fMRIPrep, and give its output folder."
    return (
        "sub-*/[ses-*/]func has neither *_desc-preproc_bold.nii[.gz] from fMRIPrep "
        "nor *_timeseries.tsv with an atlas- or seg- entity."
    )


def _inventory(files: Sequence[Path], *, spaces: bool = True) -> str:
    names = [entities_of(path) for path in files]
    kinds = {"task": "Tasks", "ses": "Sessions"} | ({"space": "Spaces"} if spaces else {})
    found = {title: sorted({name[key] for name in names if key in name}) for key, title in kinds.items()}
    return " ".join(f"{title} present: {', '.join(values)}." for title, values in found.items() if values)
