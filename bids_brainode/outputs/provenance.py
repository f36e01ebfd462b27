"""What each job ran, with what, and on what. A label per job keeps array jobs out of each other's files."""

import platform
import secrets
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from bids_brainode import __version__
from bids_brainode.files import fingerprint
from bids_brainode.outputs.migrations import FORMAT_VERSION
from bids_brainode.outputs.tables import write_json
from bids_brainode.settings import Settings

LIBRARIES = (
    *("numpy", "scipy", "pandas", "nibabel", "nilearn", "pybids", "nipype", "isal", "orjson", "matplotlib"),
    *(
        "torch",
        "torchdiffeq",
        "torch-geometric",
        "niworkflows",
        "nitransforms",
        "safetensors",
        "scikit-learn",
        "formulaic",
    ),
)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


@dataclass(frozen=True)
class Job:
    """One invocation of the app."""

    command: Sequence[str]
    started: datetime = field(default_factory=_now)
    token: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def label(self) -> str:
        return f"{self.started:%Y%m%dT%H%M%S}{self.token}"

    def log(self, output: Path) -> Path:
        return output / "logs" / f"job-{self.label}.log"


def write_provenance(
    job: Job,
    settings: Settings,
    weights: Mapping[str, str],
    *,
    devices: Collection[Mapping[str, Collection[str]]] = (),
    used: Mapping[str, str] | None = None,
    generated: Collection[str] = (),
    exit_code: int | None = None,
) -> None:
    """Write the files of BIDS's provenance draft, BEP028.

    Each of `devices` says where some steps ran, and `used` maps URIs to checksums. A job calls this as it starts,
    with no `exit_code`, so that one that is killed has left its settings too.
    """
    software, environment = (f"bids::prov#{kind}-{job.label}" for kind in ("software", "environment"))
    files = {uri: _file(uri, digest) for uri, digest in sorted((used or {}).items())}
    by_step: dict[str, set[str]] = {}
    for step, names in (entry for steps in devices for entry in steps.items()):
        by_step.setdefault(step, set()).update(names)
    activity: dict[str, Any] = {
        "Id": f"bids::prov#job-{job.label}",
        "Label": f"bids-brainode {settings.level} level",
        "Command": shlex.join(job.command),
        "AssociatedWith": [software],
        "Used": [environment, *(file["Id"] for file in files.values())],
        "StartedAtTime": job.started.isoformat(),
        "RandomSeed": settings.random_seed,
        "Settings": settings.as_json(),
    }
    if exit_code is not None:
        activity |= {
            "EndedAtTime": _now().isoformat(),
            "ExitCode": exit_code,
            "Devices": {step: sorted(names) for step, names in by_step.items()},
            # The draft would have each sidecar name its job, but then no two jobs would write the same bytes.
            "Generated": [f"bids::{name}" for name in sorted(generated)],
        }
    checksums = {model: {"Checksum": _checksum(digest)} for model, digest in weights.items()}
    machine = {"OperatingSystem": platform.platform(), "Dependencies": _library_versions()}
    documents = {
        ("soft", "Software"): [
            {"Id": software, "Label": "bids-brainode", "Version": __version__, "Weights": checksums}
        ],
        ("env", "Environments"): [{"Id": environment, "Label": f"Python {platform.python_version()}", **machine}],
        # The dataset's own files are named in `Used`, but not described.
        ("io", "Files"): [file for uri, file in files.items() if not uri.startswith("bids::")],
        ("act", "Activities"): [activity],
    }
    for (suffix, key), entries in documents.items():
        if entries:
            path = settings.output_dir / "prov" / f"prov-{job.label}_{suffix}.json"
            write_json(path, {key: entries, "FormatVersion": FORMAT_VERSION})


def _file(uri: str, digest: str) -> dict[str, Any]:
    described = {"Label": unquote(uri.rpartition("/")[2]), "Checksum": _checksum(digest)}
    if uri.startswith("bids:"):
        return {"Id": uri, **described}
    return {"Id": f"bids::prov#entity-{fingerprint([uri, digest])[:16]}", **described, "AtLocation": uri}


def _checksum(digest: str) -> list[dict[str, str]]:
    return [{"ChecksumAlgorithm": "spdx:checksumAlgorithm_sha256", "ChecksumValue": digest}]


@cache
def _library_versions() -> dict[str, str]:
    return {name: installed.version for name in LIBRARIES for installed in list(metadata.distributions(name=name))[:1]}
