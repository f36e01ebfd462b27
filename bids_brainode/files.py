"""Reading files so that any failure names the file and the cause, and an oversized one is refused at once."""

import gzip
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError

LIMITS = {
    "volumes": 50_000,
    "regions": 2_000,
    "voxels in a volume": 100_000_000,
    "voxels in a BOLD volume": 25_000_000,
    "labelled voxels": 25_000_000,
    "weights in maps": 250_000_000,
    "grayordinates": 2_000_000,
    "bytes before the data (vox_offset)": 64_000_000,
    "bytes in a table": 1_000_000_000,
    "bytes in a label table": 10_000_000,
}
MISSING = ["n/a", "N/A", "NA", "nan", "NaN", ""]
# XCP-D's multiverse layout appends this to the name of every column.
HASH = re.compile(r"_hash-[A-Za-z0-9+]+$")


def check_limit(what: str, count: int, where: object) -> None:
    if count > LIMITS[what]:
        raise InputError(f"{where} has {count:,} {what}, and the limit is {LIMITS[what]:,}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a reader raises about `path` into an `InputError`."""
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a link to content that was never fetched. Run `datalad get` on it.")
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except Exception as error:  # nibabel, isal and pandas share no narrower base class
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split()).rstrip('.')}.") from error


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with reading(path), path.open("rb") as stream:
        # In large blocks, since each has to wait for the interpreter while another thread imports.
        block = memoryview(bytearray(min(path.stat().st_size + 1, 2**22)))
        while size := stream.readinto(block):
            digest.update(block[:size])
    return digest.hexdigest()


def same_content(paths: Sequence[Path]) -> bool:
    """Tell whether the files hold the same bytes, once they are unzipped."""
    digests = set()
    for path in paths:
        with reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            digests.add(hashlib.file_digest(stream, "sha256").digest())
    return len(digests) == 1


def fingerprint(description: object) -> str:
    """Compute a checksum of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


def read_numbers(path: Path) -> pd.DataFrame:
    """Read a TSV that a program wrote, with a header and a row per volume. `n/a` becomes NaN."""
    return table_from_lines(path, read_lines(path))


def read_lines(path: Path) -> list[str]:
    """Read the lines of a table of numbers, less a tab that ends them all."""
    with reading(path):
        check_limit("bytes in a table", path.stat().st_size, path)
        lines = path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
    return [line[:-1] for line in lines] if all(line.endswith("\t") for line in lines) else lines


def table_from_lines(path: Path, lines: Sequence[str], *, row_names: bool = False) -> pd.DataFrame:
    """Parse a header and the rows below it.

    With `row_names`, a first column that has no name, as pandas and R write it, is called `unnamed`.
    """
    header, *rows = lines
    names = _names(header)
    if row_names and not names[0]:
        names[0] = "unnamed"
    elif row_names and all(row.count("\t") == len(names) and not row.endswith("\t") for row in rows):
        names.insert(0, "unnamed")
    if len(set(names)) < len(names) or "" in names:
        raise InputError(f"{path} needs a header row with a different name for each column.")
    return pd.DataFrame(numbers_in(path, dict(enumerate(rows, 2)), len(names)), columns=names)


def numbers_in(path: Path, rows: Mapping[int, str], width: int) -> Floats:
    """Parse tab-separated `rows`, given by their line numbers, into a (rows, width) array."""
    check_limit("volumes", len(rows), path)
    if not rows:
        raise InputError(f"{path} has no rows below its header.")
    values = np.empty((len(rows), width))
    for parsed, (line, row) in zip(values, rows.items(), strict=True):
        cells = row.replace('"', "").split("\t")
        # pandas would pad a short row with NaN, and a cut-off file would pass as missing samples.
        if len(cells) != width:
            raise InputError(f"{path}, line {line}: {len(cells)} values under {width} columns.")
        try:
            parsed[:] = ["nan" if cell in MISSING else cell for cell in cells]
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}. It must hold only numbers, between tabs.") from error
        if np.isinf(parsed).any():
            raise InputError(f"{path}, line {line}: a value is infinite.")
    return values


def _names(header: str) -> list[str]:
    """Split a header into names. Each is unquoted alone, so that a stray quotation mark cannot swallow the next."""
    names = (
        re.sub(r'^"(.*)"$', lambda quoted: quoted[1].replace('""', '"'), name.strip()) for name in header.split("\t")
    )
    return [HASH.sub("", name) for name in names]
