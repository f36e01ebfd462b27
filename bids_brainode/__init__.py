"""Connectomes and anomaly reports from fMRIPrep derivatives."""

from importlib import import_module

__version__ = "0.1.0"
_HOMES = {"reconstruct": "brainode.inference", "group_test": "stats.inference", "harmonize": "stats.harmonisation"}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
