"""Turning a dataset's files into runs, each with the atlases that it can serve."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bids_brainode.errors import InputError, NothingMatchedError
from bids_brainode.io.atlases import Atlas
from bids_brainode.io.dataset import Dataset
from bids_brainode.io.entities import Entities, acquisition_of, entities_of, stem_of, suffix_of, without
from bids_brainode.io.spaces import choose_image, missing_space
from bids_brainode.settings import Settings


@dataclass(frozen=True)
class Run:
    """One acquisition in one space.

    `data` maps each atlas's label to the file that holds its signal: one image for all of them, or a
    table each. `siblings` are all the files of the acquisition. A run with a `problem` can only fail.
    """

    data: dict[str, Path]
    siblings: tuple[Path, ...]
    problem: str | None = None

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
    wanted = {
        "ses": settings.session_label,
        "task": settings.task_id,
        "space": [settings.space] if settings.space else [],
    }
    selected = [
        path
        for path in usable
        if path in passing and all(entities_of(path).get(key) in values for key, values in wanted.items() if values)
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
    siblings = _by_acquisition(files)
    runs = []
    for acquisition, candidates in _by_acquisition(images).items():
        served: dict[Path, dict[str, Path]] = defaultdict(dict)
        for atlas in atlases:
            if image := choose_image(candidates, atlas):
                served[image][atlas.label] = image
            else:
                runs.append(Run({atlas.label: candidates[0]}, (), missing_space(candidates, atlas)))
        runs += [Run(data, siblings[acquisition]) for data in served.values()]
    return runs


def series_runs(tables: Sequence[Path], files: Sequence[Path]) -> list[Run]:
    siblings = _by_acquisition(files)
    sources: dict[str, dict[str, Path]] = defaultdict(dict)
    seen: dict[tuple[str, str], Path] = {}
    for path in tables:
        entities = entities_of(path)
        label = entities.get("atlas") or entities["seg"]
        if (other := seen.setdefault((acquisition_of(path), label), path)) != path:
            raise InputError(
                f"{other.name} and {path.name} are two versions of one run and atlas. "
                "Choose one with --space or --bids-filter-file."
            )
        sources[stem_of(_source_entities(path))][label] = path
    return [Run(data, siblings[acquisition_of(source)]) for source, data in sources.items()]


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
    if not path.name.endswith("_timeseries.tsv") or not ("atlas" in entities or "seg" in entities):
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
