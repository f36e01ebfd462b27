"""Finding the saved reference that belongs to a task, session and atlas."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.entities import entities_of, stem_of
from bids_brainode.io.files import checksum, fingerprint, read_column_names
from bids_brainode.io.participants import read_people
from bids_brainode.normative.reference import check_compatible, load_reference
from bids_brainode.workflows.covariates import from_table
from bids_brainode.workflows.tasks import Norms, RunTask, preprocessing_of

FILES = ("reference.json", "reference.safetensors")


def find_reference(root: Path, analysis: str) -> Path:
    """`root` if it is one reference, else the folder of this `analysis` in a `group/reference`, or above one."""
    if (root / FILES[0]).exists():
        return root
    places = (root, root / "reference", root / "group" / "reference")
    folders = [path.parent for place in places for path in sorted(place.glob(f"*/{FILES[0]}"))]
    if not folders:
        raise InputError(
            f"--reference {root} holds no {FILES[0]}. Give the group/reference folder of a group level's output."
        )
    wanted = entities_of(analysis)
    fitting = [folder for folder in folders if entities_of(folder.name).items() <= wanted.items()]
    if not fitting:
        present = ", ".join(folder.name for folder in folders)
        raise InputError(
            f"--reference {root} has no reference for {analysis}: the atlas, task or session differs. "
            f"It has {present}. To use one for another task or session, give its own folder."
        )
    return max(fitting, key=lambda folder: len(entities_of(folder.name)))


def reference_checksum(folder: Path) -> str:
    return fingerprint([checksum(folder / name) for name in FILES])


def with_norms(tasks: Sequence[RunTask], root: Path) -> list[RunTask]:
    """Give each run its references, having refused any that cannot fit before anything is computed."""
    analyses: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, task in enumerate(tasks):
        entities = {key: task.run.entities[key] for key in ("ses", "task") if key in task.run.entities}
        for label in task.run.data:
            analyses[stem_of(entities | {"atlas": label}), label].append(number)
    norms: list[dict[str, Norms]] = [{} for _ in tasks]
    for (analysis, label), numbers in analyses.items():
        first, folder = tasks[numbers[0]], find_reference(root, analysis)
        reference, atlas = load_reference(folder), first.atlases.get(label)
        names = list(atlas.names) if atlas and not first.run.is_series else read_column_names(first.run.data[label])
        # Whether series were filtered shows only once they are read, and is checked again then.
        record = replace(
            first.blank_record(label), quality={"prefiltered": reference.preprocessing.get("prefiltered", False)}
        )
        check_compatible(reference, names, preprocessing_of([record]))
        rows = read_people(first.settings, {first.run.entities.get("ses"): {tasks[number].label for number in numbers}})
        covariates = from_table(rows, reference.covariates)
        digest = reference_checksum(folder)
        for number in numbers:
            norms[number][label] = Norms(folder, digest, covariates.get(tasks[number].label, {}))
    return [replace(task, norms=own) for task, own in zip(tasks, norms, strict=True)]
