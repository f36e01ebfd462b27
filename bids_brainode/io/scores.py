"""Score tables, which both levels write alike."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bids_brainode.io.sidecars import sidecar
from bids_brainode.io.tables import write_table


def write_hyperedges(
    path: Path, table: pd.DataFrame, names: Sequence[str], sources: Iterable[str], **particulars: Any
) -> None:
    """Write hyperedges whose `regions` are tuples of `names`."""
    # Anatomical atlases have commas in their names.
    delimiter = next((mark for mark in ",;|" if not any(mark in name for name in names)), " + ")
    described = sidecar("hyperedges", sources, table, **particulars)
    described["regions"]["Delimiter"] = delimiter
    write_table(path, table.assign(regions=[delimiter.join(members) for members in table["regions"]]), described)


def person_scores(z: float, p: float) -> dict[str, float | None]:
    """A whole person's scores, for the sidecar of their region table."""
    return {"PersonZ": None if pd.isna(z) else float(z), "PersonP": None if pd.isna(p) else float(p)}
