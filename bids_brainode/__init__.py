"""Connectomes and anomaly reports from fMRIPrep derivatives."""

from importlib import import_module
from typing import Any

__version__ = "0.4.1"
# Each public name, and the module that holds it.
_HOMES = {
    "NormativeModel": "normative.model",
    "Study": "group.study",
    "TimeSeries": "timeseries",
    "connectome": "measures.connectomes",
    "denoise": "signal.denoising",
    "filter_series": "signal.filtering",
    "group_test": "stats.inference",
    "harmonize": "stats.harmonisation",
    "load_study": "group.loading",
    "reconstruct": "reconstruction",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, and `--help` must not wait for it.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
