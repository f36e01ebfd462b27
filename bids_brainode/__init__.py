"""Connectomes and anomaly reports from fMRIPrep derivatives."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bids_brainode.brainode.inference import reconstruct
    from bids_brainode.normative.model import NormativeModel

__version__ = "0.2.0"
__all__ = ["NormativeModel", "__version__", "reconstruct"]
_HOMES = {"NormativeModel": "normative.model", "reconstruct": "brainode.inference"}


def __getattr__(name: str) -> object:
    # PyTorch takes seconds to import, and `--help` must not wait for it.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
