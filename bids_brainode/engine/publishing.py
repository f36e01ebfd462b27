"""Copying a finished run from its scratch folder to OUTPUT."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from bids_brainode.atomic import write_bytes
from bids_brainode.engine.cache import earlier_record
from bids_brainode.engine.tasks import RunTask
from bids_brainode.files import read_json
from bids_brainode.outputs.files import Level, kinds_at, own_uri
from bids_brainode.outputs.folder import delete
from bids_brainode.outputs.records import (
    Record,
    write_record,
)
from bids_brainode.outputs.tables import as_json

FILES_AT_ONCE = 8


def publish(task: RunTask, record: Record, files: Mapping[str, Path], folder: Path) -> Record:
    """Copy the record's files to OUTPUT, and write the record last. `files` lie in `folder`, and are by name."""
    output = task.settings.output_dir
    contents = _contents(task, record, files, folder)
    checksums = {name: hashlib.sha256(contents[name]).hexdigest() for name in sorted(contents)}
    record = replace(record, files=list(checksums), checksums=checksums)
    earlier = earlier_record(output, record)
    if earlier and (earlier.key, earlier.reference_key) != (record.key, record.reference_key):
        # While old and new files lie side by side, no record may vouch for them.
        both = sorted({*earlier.files, *record.files})
        write_record(output, replace(record.failed("The job was interrupted."), files=both))
    # A disk confirms many files at once almost as quickly as one.
    with ThreadPoolExecutor(FILES_AT_ONCE) as writers:
        list(writers.map(write_bytes, [output / file for file in contents], contents.values()))
    delete(output, {*(earlier.files if earlier else [])} - contents.keys())
    write_record(output, record)
    return record


def with_uris(task: RunTask, record: Record, described: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Turn the paths in a sidecar's `Sources` into BIDS URIs. The run was computed in `folder`."""
    reho = Path(f"{record.file('reho_map')}.nii.gz")
    destinations = _destinations(record) | {reho.name: reho}

    def uris(source: Path) -> list[str]:
        if not source.parent.resolve().is_relative_to(folder.resolve()):
            return [task.context.uri(source)]
        if source.name in destinations:
            return [own_uri(destinations[source.name])]
        # A file that stays in the scratch folder is replaced by what it was made from.
        return [uri for earlier in read_json(_sidecar_of(source))["Sources"] for uri in uris(Path(earlier))]

    return described | {
        "Sources": list(dict.fromkeys(uri for path in described["Sources"] for uri in uris(Path(path))))
    }


def _destinations(record: Record) -> dict[str, Path]:
    return {record.file(kind).name: record.file(kind) for kind in kinds_at(Level.SOURCE | Level.RUN)}


def _contents(task: RunTask, record: Record, files: Mapping[str, Path], folder: Path) -> dict[str, bytes]:
    """Read the record's files and their sidecars, by their paths in OUTPUT."""
    contents = {}
    for name, destination in _destinations(record).items():
        if name not in files:
            continue
        contents[destination.as_posix()] = files[name].read_bytes()
        if name.endswith((".tsv", ".nii.gz")):
            described = with_uris(task, record, read_json(_sidecar_of(files[name])), folder)
            contents[_sidecar_of(destination).as_posix()] = as_json(described).encode()
    return contents


def _sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")
