"""The saved reference: everything needed to score a new person, and nothing of any one control."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from safetensors.numpy import load, save

from bids_brainode.arrays import Floats
from bids_brainode.atomic import write_bytes, write_text
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.detection import Detector
from bids_brainode.normative.calibration import Calibration, Nulls
from bids_brainode.normative.covariates import SITE, Coding

FOLDS = 5
SALTS_TRIED = 200


def fold_of(name: str, salt: int, folds: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{salt}/{name}".encode()).digest()[:8]) % folds


def choose_salt(controls: Sequence[str], folds: int, rng: np.random.Generator) -> int:
    """Find a salt that spreads the controls evenly."""

    def unevenness(salt: int) -> float:
        return float(np.bincount([fold_of(name, salt, folds) for name in controls], minlength=folds).var())

    return min(rng.integers(2**31, size=SALTS_TRIED).tolist(), key=unevenness)


FORMAT_VERSION = 2
DESCRIPTION, ARRAYS = "reference.json", "reference.safetensors"


@dataclass(frozen=True)
class Fold:
    """What scores the people of one fold. It was fitted on the controls of the others."""

    detector: Detector
    calibration: Calibration


@dataclass(frozen=True)
class Reference:
    """What is normal, as learned from the controls of a study.

    Examples
    --------
    >>> reference = load_reference(Path("out/group/reference"))  # doctest: +SKIP
    >>> reference.covariates  # doctest: +SKIP
    ('age', 'mean_fd', 'sex', 'site')
    """

    regions: Sequence[str]
    preprocessing: Mapping[str, Any]
    salt: int
    design: Coding
    folds: Sequence[Fold]
    nulls: Nulls

    @property
    def covariates(self) -> tuple[str, ...]:
        """What must be known of a person to score them."""
        return tuple(sorted([*self.design.numbers, *self.design.levels]))

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.design.levels.get(SITE, ()))

    @property
    def controls(self) -> int:
        return len(self.nulls.person)

    def fold_for(self, name: str) -> Fold:
        return self.folds[fold_of(name, self.salt, len(self.folds))]


def save_reference(reference: Reference, folder: Path) -> None:
    """Write `reference.json` and `reference.safetensors` into `folder`."""
    arrays = _flatten("nulls", reference.nulls)
    for number, fold in enumerate(reference.folds):
        arrays |= _flatten(f"fold{number}", fold)
    content = save(arrays)
    description = {
        "format_version": FORMAT_VERSION,
        "arrays_sha256": hashlib.sha256(content).hexdigest(),
        "controls": reference.controls,
        "folds": len(reference.folds),
        "salt": reference.salt,
        "design": asdict(reference.design),
        "preprocessing": reference.preprocessing,
        "regions": list(reference.regions),
    }
    write_bytes(folder / ARRAYS, content)
    write_text(folder / DESCRIPTION, json.dumps(description, indent=2, sort_keys=True) + "\n")


def load_reference(folder: Path) -> Reference:
    """Read what `save_reference` wrote."""
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {version}. Upgrade bids-brainode to read it.")
        content = (folder / ARRAYS).read_bytes()
        if hashlib.sha256(content).hexdigest() != stored["arrays_sha256"]:
            raise InputError(f"{folder / ARRAYS} is damaged, or is not the one that {DESCRIPTION} describes.")
        arrays = load(content)
        folds = [_rebuild(f"fold{number}", Fold, arrays) for number in range(stored["folds"])]
        design, nulls = Coding(**stored["design"]), _rebuild("nulls", Nulls, arrays)
        return Reference(stored["regions"], stored["preprocessing"], stored["salt"], design, folds, nulls)
    except (OSError, KeyError, TypeError, UnicodeDecodeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{folder} is not a reference ({error!r}). Give the folder in which a group level wrote {DESCRIPTION}."
        ) from error


def reference_checksum(folder: Path) -> str:
    """The description holds the arrays' checksum, and so stands for both files."""
    return hashlib.sha256((folder / DESCRIPTION).read_bytes()).hexdigest()


def check_compatible(reference: Reference, regions: Sequence[str], preprocessing: Mapping[str, Any]) -> None:
    """Refuse data that were made with another atlas or other preprocessing, and name each difference."""
    here, there = (json.loads(json.dumps(dict(options))) for options in (preprocessing, reference.preprocessing))
    differences = [
        f"{name} is {here.get(name)!r} here and {there.get(name)!r} in the reference"
        for name in sorted(here | there)
        if here.get(name) != there.get(name)
    ]
    if len(regions) != len(reference.regions):
        differences.append(f"the atlas has {len(regions)} regions here and {len(reference.regions)} in the reference")
    elif renamed := [pair for pair in zip(regions, reference.regions, strict=True) if pair[0] != pair[1]]:
        differences.append(f"the atlas has {renamed[0][0]!r} where the reference has {renamed[0][1]!r}")
    if differences:
        raise InputError(
            f"The reference does not fit these data: {'; '.join(differences)}. "
            "Use the reference's atlas and options, or fit a new reference at the group level."
        )


def _flatten(prefix: str, value: Any) -> dict[str, Floats]:
    if not is_dataclass(value):
        return {prefix: np.array(value, order="C")}
    parts = [_flatten(f"{prefix}.{field.name}", getattr(value, field.name)) for field in fields(value)]
    return {name: array for part in parts for name, array in part.items()}


def _rebuild(prefix: str, kind: Any, arrays: Mapping[str, Floats]) -> Any:
    if prefix in arrays:
        return arrays[prefix]
    return kind(**{name: _rebuild(f"{prefix}.{name}", part, arrays) for name, part in get_type_hints(kind).items()})
