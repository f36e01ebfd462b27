"""The record of a run and atlas: its verdict, quality figures and files. It is written after those files."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from bids_brainode import __version__
from bids_brainode.errors import InputError
from bids_brainode.io.entities import Entities, acquisition_of, entities_of, stem_of, without
from bids_brainode.io.files import read_json, reading
from bids_brainode.io.names import run_file
from bids_brainode.io.tables import FORMAT_VERSION, write_json


@dataclass(frozen=True)
class Record:
    """What became of one run with one atlas. `docs/outputs.md` describes each field."""

    entities: Entities
    atlas: str
    status: Literal["usable", "excluded", "failed"]
    reason: str | None = None
    quality: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    methods: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    atlas_checksum: str | None = None
    input_dir: str | None = None
    input_file: str | None = None
    input_checksums: dict[str, str] = field(default_factory=dict)
    key: str | None = None
    reference_key: str | None = None
    device: str | None = None
    files: list[str] = field(default_factory=list)
    software_version: str = __version__
    format_version: int = FORMAT_VERSION

    @property
    def label(self) -> str:
        return self.entities["sub"]

    @property
    def name(self) -> str:
        return stem_of(self.entities | {"atlas": self.atlas})

    @property
    def upstream(self) -> str | None:
        """How another tool labelled its denoising of the input series."""
        label = entities_of(self.input_file or "").get("desc")
        return None if label in ("preproc", "denoised") else label

    def file(self, kind: str) -> Path:
        return run_file(self.entities, self.atlas, kind)


def write_record(output: Path, record: Record) -> None:
    write_json(output / record.file("record"), asdict(record))


def read_record(path: Path) -> Record:
    content = read_json(path)
    check_format(content.get("format_version", 0), path)
    with reading(path):
        return Record(**content)


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade bids-brainode to read it.")


def record_paths(output: Path, label: str = "*") -> list[Path]:
    places = (f"sub-{label}/func", f"sub-{label}/ses-*/func")
    return sorted(path for place in places for path in output.glob(f"{place}/sub-*_atlas-*_qc.json"))


def read_records(output: Path, label: str = "*") -> list[Record]:
    """The records of one participant, or of all."""
    return [read_record(path) for path in record_paths(output, label)]


def usable_by_person(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Gather the usable runs of one task, session and atlas for pooling, so that no scan counts twice.

    Of runs that differ only in `rec`, and so are reconstructions of one scan, the first by name is taken.
    """
    people: dict[str, list[Record]] = defaultdict(list)
    seen: dict[str, Record] = {}
    scans: dict[str, Record] = {}
    for record in sorted(records, key=lambda record: record.name):
        if record.status != "usable":
            continue
        if (other := seen.setdefault(acquisition_of(record.name), record)) is not record:
            raise InputError(f"{other.name} and {record.name} are one run, processed twice. Delete the files of one.")
        scan = acquisition_of(stem_of(without(record.entities, ["rec"])))
        if scans.setdefault(scan, record) is record:
            people[record.label].append(record)
    return dict(people)


def by_analysis(records: Iterable[Record], *, name_sessions: bool) -> dict[str, list[Record]]:
    """Split records by what is never pooled: session, task and atlas."""
    analyses: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        keys = ("ses", "task") if name_sessions else ("task",)
        entities = {key: record.entities[key] for key in keys if key in record.entities}
        analyses[stem_of(entities | {"atlas": record.atlas})].append(record)
    return dict(sorted(analyses.items()))
