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

from bids_brainode import __version__
from bids_brainode.io.tables import FORMAT_VERSION, write_json
from bids_brainode.settings import Settings

LIBRARIES = (
    *("numpy", "scipy", "pandas", "nibabel", "nilearn", "pybids", "nipype", "isal", "matplotlib"),
    *("torch", "torchdiffeq", "safetensors"),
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
    devices: Collection[str] = (),
    used: Mapping[str, str] | None = None,
    generated: Collection[str] = (),
    exit_code: int | None = None,
) -> None:
    """Write the four files of BIDS's provenance draft. `used` maps URIs to checksums.

    A job calls this as it starts, with no `exit_code`, so that one that is killed has left its settings too.
    """
    activity, software, environment = (f"bids::prov#{kind}-{job.label}" for kind in ("job", "software", "environment"))
    documents: dict[str, dict[str, list[dict[str, Any]]]] = {}
    documents["act"] = {
        "Activities": [
            {
                "Id": activity,
                "Label": f"bids-brainode {settings.level} level",
                "Command": shlex.join(job.command),
                "AssociatedWith": [software],
                "Used": [environment],
                "StartedAtTime": job.started.isoformat(),
                "EndedAtTime": None if exit_code is None else _now().isoformat(),
                "ExitCode": exit_code,
                "RandomSeed": settings.random_seed,
                "Settings": settings.as_json(),
            }
        ]
    }
    digests = {model: {"SHA-256": digest} for model, digest in weights.items()}
    documents["soft"] = {
        "Software": [{"Id": software, "Label": "bids-brainode", "Version": __version__, "Weights": digests}]
    }
    machine = {"OperatingSystem": platform.platform(), "Devices": sorted(devices), "Dependencies": _library_versions()}
    documents["env"] = {
        "Environments": [{"Id": environment, "Label": f"Python {platform.python_version()}", **machine}]
    }
    inputs = [
        {"Id": uri, "UsedBy": activity, "Digest": {"SHA-256": digest}} for uri, digest in sorted((used or {}).items())
    ]
    documents["io"] = {
        "Files": [*inputs, *({"Id": f"bids::{name}", "GeneratedBy": activity} for name in sorted(generated))]
    }
    for kind, content in documents.items():
        path = settings.output_dir / "prov" / f"prov-{job.label}_{kind}.json"
        write_json(path, {**content, "FormatVersion": FORMAT_VERSION})


@cache
def _library_versions() -> dict[str, str]:
    return {name: installed.version for name in LIBRARIES for installed in list(metadata.distributions(name=name))[:1]}
