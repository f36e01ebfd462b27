"""From the options to the runs of a participant-level job, and the atlas of each."""

from dataclasses import dataclass, replace
from pathlib import Path

from bids_brainode.errors import InputError, UsageError
from bids_brainode.io.atlas_cache import load_atlases
from bids_brainode.io.atlases import Atlas
from bids_brainode.io.dataset import Dataset, index_files, open_dataset
from bids_brainode.io.entities import acquisition_of, entities_of
from bids_brainode.io.files import read_column_names
from bids_brainode.io.runs import Run, image_runs, is_image, select_files, series_runs
from bids_brainode.settings import DEFAULT_ATLAS, DENOISING, Settings, option
from bids_brainode.workflows.messages import logger


@dataclass(frozen=True)
class Selection:
    """`settings` are the ones in effect for this kind of input. `atlases` is by the label in the outputs' names."""

    settings: Settings
    dataset: Dataset
    runs: list[Run]
    atlases: dict[str, Atlas]

    @property
    def from_series(self) -> bool:
        return self.runs[0].is_series


def select(settings: Settings) -> Selection:
    dataset = open_dataset(settings.input_dir)
    files, passing = index_files(dataset, settings)
    selected = select_files(dataset, files, passing, settings)
    if selected[0].suffix != ".tsv":
        _warn_of_lost_images(dataset, files, settings)
        atlases = load_atlases(settings)
        return Selection(
            settings, dataset, image_runs(selected, files, atlases), {atlas.label: atlas for atlas in atlases}
        )
    defaults = {name: getattr(Settings, name) for name in DENOISING}
    if idle := [option(name) for name, default in defaults.items() if getattr(settings, name) != default]:
        logger.warning("Region series count as denoised, so these options are not applied: %s.", ", ".join(idle))
    labels = {path: entities_of(path).get("atlas") or entities_of(path)["seg"] for path in selected}
    chosen = [request for request in settings.atlases if request in labels.values()]
    runs = series_runs([path for path in selected if not chosen or labels[path] in chosen], files)
    files_given = tuple(request for request in settings.atlases if request not in chosen)
    return Selection(
        replace(settings, **defaults), dataset, runs, _series_atlases(runs, replace(settings, atlases=files_given))
    )


def _warn_of_lost_images(dataset: Dataset, files: list[Path], settings: Settings) -> None:
    """A crashed fMRIPrep leaves confounds with no image, and an uninstalled DataLad subdataset an empty folder."""
    imaged = {acquisition_of(path) for path in files if is_image(path)}
    lost = {acquisition_of(path) for path in files if entities_of(path).get("desc") == "confounds"} - imaged
    if not settings.participant_label:
        known = {name.partition("_")[0] for name in imaged | lost}
        lost |= {folder.name for folder in dataset.root.glob("sub-*/")} - known
    if lost:
        logger.warning("These have no preprocessed BOLD, and are skipped: %s.", ", ".join(sorted(lost)))


def _series_atlases(runs: list[Run], settings: Settings) -> dict[str, Atlas]:
    columns: dict[str, list[str]] = {}
    for run in runs:
        for label, path in run.data.items():
            try:
                columns[label] = columns.get(label) or read_column_names(path)
            except InputError:
                continue  # That run fails by itself, with this message.
    matched: dict[str, Atlas] = {}
    for atlas in load_atlases(settings) if settings.atlases or DEFAULT_ATLAS in columns else []:
        labels = [label for label, names in columns.items() if atlas.positions_of(label, names) is not None]
        if not labels:
            raise UsageError(
                f"The input has series of {', '.join(columns)}, and none has the label or the region names of "
                f"{atlas.label}. For series, --atlases only adds coordinates: "
                "name the file atlas-<their label>_dseg.nii.gz, or leave it out."
            )
        # Two atlases can both call their regions 1, 2, 3. The one with the series' label then wins.
        own = atlas.label.casefold()
        matched |= {label: atlas for label in labels if label not in matched or label.casefold() == own}
    return matched
