"""Every option of a job, frozen, and passed explicitly."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

BUNDLED = Path(__file__).parent / "data"
DEFAULT_ATLAS = "Seitzman300"
MODELS = ("brainode", "hyperbrain")
STRATEGIES = ("simple", "simple+gsr", "compcor", "compcor+gsr", "36P", "none")

# Series from another tool count as denoised, so these do not apply to them.
DENOISING = ("denoise_strategy", "confound_columns", "fd_threshold", "dvars_threshold")
# What the stored series are made with. A reference fits only runs that agree on all of these.
PREPROCESSING = (
    *DENOISING,
    "dummy_scans",
    "min_coverage",
    "high_pass",
    "low_pass",
    "reconstruction",
    "target_tr",
)
# These change results too, so one output folder holds one value of each.
RESULT_OPTIONS = (*PREPROCESSING, "space", "min_time", "max_censored", "min_dof", "random_seed")


@dataclass(frozen=True, kw_only=True)
class Cleaning:
    """The options that `denoise` takes."""

    denoise_strategy: str = "simple"
    confound_columns: Sequence[str] = ()
    fd_threshold: float = 0.5
    dvars_threshold: float = 0.0
    dummy_scans: int | None = None
    min_coverage: float = 0.5
    high_pass: float = 0.01
    low_pass: float = 0.08


@dataclass(frozen=True)
class Settings(Cleaning):
    """The options of `bids-brainode`, under the same names. Paths are absolute; labels have no prefix."""

    input_dir: Path
    output_dir: Path
    level: Literal["participant", "group"] = "participant"

    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    task_id: tuple[str, ...] = ()
    space: str | None = None
    bids_filter_file: Path | None = None
    same_study: bool = False

    atlases: tuple[str, ...] = ()
    atlas_cache: Path | None = None

    min_time: float = 240.0
    max_censored: float = 0.5
    min_dof: float = 10.0

    reconstruction: str = "brainode"
    target_tr: float | None = None
    models: Path | None = None

    participants_file: Path | None = None
    group_column: str | None = None
    control_label: str | None = None
    covariates: tuple[str, ...] | None = None
    reference: Path | None = None

    device: str = "auto"
    nprocs: int = 1
    work_dir: Path | None = None
    random_seed: int = 0
    reports: bool = True
    verbose: int = 0

    def as_json(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in asdict(self).items()}

    def own_weights(self, model: str) -> Path | None:
        path = self.models and self.models / f"{model}.safetensors"
        return path if path and path.exists() else None

    def weights(self, model: str) -> Path:
        """The weights in `--models` if it has this model's, else the bundled ones."""
        return self.own_weights(model) or BUNDLED / f"{model}.safetensors"


def option(name: str) -> str:
    """A setting as it is typed on the command line."""
    return "--" + name.replace("_", "-")


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    return list(value) if isinstance(value, tuple) else value
