"""Connectomes and anomaly reports from fMRIPrep derivatives."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bids_brainode.brainode.inference import reconstruct

__version__ = "0.2.0"
__all__ = ["__version__", "reconstruct"]


def __getattr__(name: str) -> object:
    # PyTorch takes seconds to import, and `--help` must not wait for it.
    if name == "reconstruct":
        from bids_brainode.brainode.inference import reconstruct

        return reconstruct
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
