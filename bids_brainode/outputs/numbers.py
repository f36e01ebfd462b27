"""Numbers as text, and back. A large study has billions of them, so this sets the pace of much of a job."""

import io
from collections.abc import Iterator

import numpy as np
import orjson

from bids_brainode.arrays import Floats

DIGITS = 8
MISSING = "n/a"
# Beyond this, a power of ten is no exact float.
HIGHEST_EXACT_POWER = 22
LARGEST = float(np.finfo(float).max)
# A decimal comma must not pass for two numbers.
AS_JSON = bytes.maketrans(b"\t,", b",;")


def as_lines(values: Floats, digits: int | None = DIGITS, missing: str = MISSING) -> Iterator[bytes]:
    """Write each row of `values` with tabs between its numbers. With `digits` of None, nothing is rounded."""
    values = np.ascontiguousarray(values, float)
    if digits:
        values = rounded(values, digits)
    # orjson is five times as fast as Python's own formatting, but it has no word for infinity.
    has_infinity = np.isinf(values).any()
    if has_infinity:
        values = values.clip(-LARGEST, LARGEST)
    with_missing = np.any(np.isnan(values), axis=1)
    with_whole = np.any(values == values.round(), axis=1)
    for row, has_missing, has_whole in zip(values, with_missing, with_whole, strict=True):
        line = orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b",", b"\t")
        if has_missing:
            line = line.replace(b"null", missing.encode())
        if has_infinity:
            line = line.replace(orjson.dumps(LARGEST), b"inf")
        yield line.replace(b".0\t", b"\t").removesuffix(b".0") if has_whole else line


def rounded(values: Floats, digits: int) -> Floats:
    """Round to significant digits, so that the shortest text of each value has no more than those."""
    is_sized = np.isfinite(values) & (values != 0)
    powers = digits - 1 - np.floor(np.log10(np.abs(np.where(is_sized, values, 1)))).astype(int)
    scales = (10.0 ** np.arange(HIGHEST_EXACT_POWER + 1)).take(powers, mode="clip")
    result: Floats = np.rint(values * scales) / scales
    is_extreme = (powers < 0) | (powers > HIGHEST_EXACT_POWER)
    result[is_extreme] = [float(f"{value:.{digits}g}") for value in values[is_extreme].tolist()]
    return result


def from_lines(lines: bytes) -> Floats:
    """Parse lines of numbers between tabs into (lines, numbers)."""
    rows = lines.translate(AS_JSON).replace(MISSING.encode(), b"null").splitlines()
    try:
        # orjson takes a quarter of NumPy's time, and gives the same bits.
        return np.array([orjson.loads(b"[%b]" % row) for row in rows if row], float, ndmin=2)
    except orjson.JSONDecodeError:
        # Infinity is no number to JSON, and nor is another program's .5 or nan.
        return np.loadtxt(io.BytesIO(lines.replace(MISSING.encode(), b"nan")), delimiter="\t", ndmin=2)
