"""Which of a run's images an atlas may be laid on."""

from collections.abc import Sequence
from pathlib import Path

from bids_brainode.io.atlases import Atlas
from bids_brainode.io.entities import entities_of

# They differ by a few millimetres at most, so one may stand in for the other.
ADULT_MNI = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")


def choose_image(images: Sequence[Path], atlas: Atlas) -> Path | None:
    """Prefer the atlas's own space, then combined echoes, then the native resolution, then 2 mm."""
    spaces = _spaces_for(atlas)

    def fits(path: Path) -> bool:
        entities = entities_of(path)
        return (
            path.name.endswith(".dtseries.nii") == atlas.is_cifti
            and entities.get("space") in spaces
            and atlas.cohort in (None, entities.get("cohort"))
        )

    def rank(path: Path) -> tuple[int, bool, bool, bool, bool, str]:
        entities = entities_of(path)
        resolution, density = entities.get("res", "native"), entities.get("den", "91k")
        order = spaces.index(entities["space"])
        return (
            order,
            "echo" in entities,
            resolution != "native",
            resolution not in ("2", "02"),
            density != "91k",
            path.name,
        )

    return min(filter(fits, images), key=rank, default=None)


def space_note(image: Path, atlas: Atlas) -> str | None:
    """What to record when the atlas is not known to be in the image's space."""
    space = entities_of(image)["space"]
    if atlas.space is None:
        return f"The atlas {atlas.label} names no template. It was taken to be adult MNI152, and laid on {space}."
    if atlas.space != space:
        return f"The atlas {atlas.label} is in {atlas.space}. It was laid on {space} without a transform."
    return None


def missing_space(images: Sequence[Path], atlas: Atlas) -> str:
    present = sorted(
        {_describe(entities_of(path).get("space", "native"), entities_of(path).get("cohort")) for path in images}
    )
    spaces = [_describe(space, atlas.cohort) for space in _spaces_for(atlas)]
    remedy = "--cifti-output" if atlas.is_cifti else f"--output-spaces {spaces[0]}"
    return (
        f"The atlas {atlas.label} needs {'CIFTI' if atlas.is_cifti else 'NIfTI'} BOLD in {' or '.join(spaces)}. "
        f"Spaces present: {', '.join(present)}. "
        f"Run fMRIPrep with {remedy}, or give an atlas in a template that is present."
    )


def _spaces_for(atlas: Atlas) -> list[str]:
    if atlas.space is None:
        return list(ADULT_MNI)
    stand_ins = ADULT_MNI if atlas.space in ADULT_MNI else ()
    return list(dict.fromkeys([atlas.space, *stand_ins]))


def _describe(space: str, cohort: str | None) -> str:
    return f"{space}:cohort-{cohort}" if cohort else space
