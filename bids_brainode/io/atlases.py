"""Atlases: the default spheres, label images and CIFTI label files."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine

from bids_brainode.arrays import Floats, Integers
from bids_brainode.errors import InputError
from bids_brainode.io.cifti import open_cifti
from bids_brainode.io.entities import as_label, entities_of
from bids_brainode.io.files import checksum, fingerprint, reading
from bids_brainode.io.sheets import read_sheet
from bids_brainode.limits import check_limit
from bids_brainode.settings import DEFAULT_ATLAS

# One person's anatomy: such an atlas would be wrong for everyone else.
INDIVIDUAL_SPACES = ("T1w", "T2w", "anat", "fsnative", "individual", "boldref")


@dataclass(frozen=True)
class Atlas:
    """Regions with their label `values` in the image at `path`, or spheres of `radii` at `coordinates`.

    `space` is None for an adult MNI152 atlas of unstated variant. Coordinates are NaN where unknown.
    """

    label: str
    names: tuple[str, ...]
    networks: tuple[str | None, ...]
    coordinates: Floats
    checksum: str
    space: str | None = None
    cohort: str | None = None
    path: Path | None = None
    values: tuple[int, ...] = ()
    radii: tuple[float, ...] = ()

    @property
    def is_cifti(self) -> bool:
        return self.path is not None and self.path.name.endswith(".dlabel.nii")

    def positions_of(self, label: str, columns: Sequence[str]) -> list[int] | None:
        """Which region each column of another tool's series is; None if the series are of another atlas."""
        by_name = {name: position for position, name in enumerate(self.names)}
        same_label = label.casefold() == self.label.casefold()
        # Some names are not enough: Schaefer100's are all among Schaefer400's, where they mean other parcels.
        if all(column in by_name for column in columns) and (same_label or len(columns) == len(self.names)):
            return [by_name[column] for column in columns]
        if not same_label:
            return None
        # A name that is known but out of place means that the order cannot be trusted.
        if len(columns) == len(self.names) and all(
            by_name.get(name, place) == place for place, name in enumerate(columns)
        ):
            return list(range(len(columns)))
        raise InputError(
            f"The series of atlas {label} have {len(columns)} columns that match the {len(self.names)} regions of "
            "--atlases neither by name nor in order. Give the atlas that they were made with, or none."
        )


def default_atlas() -> Atlas:
    """Seitzman's 300 spheres, which ship inside nilearn, numbered as in the publication."""
    from nilearn.datasets import fetch_coords_seitzman_2018

    spheres = fetch_coords_seitzman_2018(ordered_regions=False)
    networks = tuple(map(str, spheres.networks))
    parts = enumerate(zip(networks, spheres.regions, strict=True), 1)
    names = tuple(f"{network}_{structure}_{number:03d}" for number, (network, structure) in parts)
    centres, radii = np.asarray(spheres.rois, float), tuple(map(float, spheres.radius))
    return Atlas(DEFAULT_ATLAS, names, networks, centres, fingerprint([names, centres.tolist(), radii]), radii=radii)


def label_of(path: Path) -> str:
    return as_label(entities_of(path).get("atlas", _stem(path)))


def read_atlas(path: Path) -> Atlas:
    """Read a label image or a dlabel file. A table beside it names the regions, joined by label value."""
    entities = entities_of(path)
    label = label_of(path)
    space = entities.get("space", entities.get("tpl"))
    if space in INDIVIDUAL_SPACES or (space is None and "sub" in entities):
        raise InputError(f"{path} is in one person's space. Give an atlas in a template space.")
    if path.name.endswith(".dlabel.nii"):
        names, space, centres = _read_dlabel(path), space or "fsLR", {}
        networks: dict[int, str] = {}
    else:
        centres = _centres(path)
        names, networks = _read_table(
            path, [_stem(path), re.sub("_res-[^_]+", "", _stem(path)), f"atlas-{label}_dseg"], set(centres)
        )
        names = names or {value: f"{label}_{value:03d}" for value in centres}
    values = tuple(sorted(names))
    check_limit("regions", len(values), path)
    if len(values) < 2 or not label:
        raise InputError(f"{path} needs a name with letters or digits, and at least 2 regions; it has {len(values)}.")
    uses = Counter(names.values())
    unique = tuple(names[value] if uses[names[value]] == 1 else f"{names[value]}_{value}" for value in values)
    return Atlas(
        label=label,
        names=unique,
        networks=tuple(networks.get(value) or _network_in(names[value]) for value in values),
        coordinates=np.array([centres.get(value, np.full(3, np.nan)) for value in values]),
        checksum=fingerprint([checksum(path), unique, sorted(networks.items())]),
        space=None if space in ("MNI", "MNI152") else space,
        cohort=entities.get("cohort"),
        path=path,
        values=values,
    )


def read_labels(path: Path) -> tuple[Integers, Floats]:
    """A label image's values and affine."""
    with reading(path):
        image = nib.load(path)
        if len(image.shape) < 3 or np.prod(image.shape[3:]) != 1:
            raise InputError(f"{path} has shape {image.shape}. An atlas is one 3D image of whole-number labels.")
        check_limit("voxels in a volume", int(np.prod(image.shape)), path)
        values = np.nan_to_num(np.asarray(image.dataobj)).reshape(image.shape[:3])
    labels = values.round().astype(np.int32)
    if np.abs(values - labels).max() > 0.01 or labels.min() < 0:
        raise InputError(f"{path} has fractional or negative values. Resample label images with nearest neighbours.")
    return labels, image.affine


def _stem(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".nii").removesuffix(".dlabel")


def _centres(path: Path) -> dict[int, Floats]:
    labels, affine = read_labels(path)
    voxels = np.nonzero(labels)
    values, region, sizes = np.unique(labels[voxels], return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(region, axis) / sizes for axis in voxels])
    return dict(zip(values.tolist(), apply_affine(affine, means), strict=True))


def _read_table(image: Path, stems: list[str], used: set[int]) -> tuple[dict[int, str], dict[int, str]]:
    """Names and networks by label value; both are empty if there is no table."""
    tables = (image.with_name(f"{stem}{extension}") for stem in stems for extension in (".tsv", ".csv"))
    path = next((table for table in tables if table.exists() or table.is_symlink()), None)
    if path is None:
        return {}, {}
    names, networks = {}, {}
    for line, row in read_sheet(path, ["index"]).rows.items():
        index, name = row.get("index", "").removesuffix(".0"), row.get("name", row.get("label"))
        if index == "0":
            continue
        if not index.isdecimal() or not name or int(index) in names:
            raise InputError(f"{path}, line {line}: each row needs its own whole-number index, and a name or label.")
        names[int(index)] = " ".join(name.split())
        networks[int(index)] = row.get("network", row.get("network_label", row.get("community_yeo", "")))
    if unnamed := sorted(used - set(names)):
        raise InputError(f"{path} has no row for the label values {unnamed[:10]} of {image.name}.")
    return names, networks


def _read_dlabel(path: Path) -> dict[int, str]:
    maps, _, data = open_cifti(path)
    if not isinstance(maps, nib.cifti2.LabelAxis) or len(maps) != 1:
        raise InputError(f"{path} must hold exactly one map of labels.")
    with reading(path):
        used = np.unique(np.asarray(data).round().astype(int)).tolist()
        return {value: " ".join(maps.label[0][value][0].split()) for value in used if value > 0}


def _network_in(name: str) -> str | None:
    """Schaefer's names, such as 7Networks_LH_Vis_1, carry their network."""
    parts = name.split("_")
    return parts[2] if len(parts) > 3 and parts[0] in ("7Networks", "17Networks") else None
