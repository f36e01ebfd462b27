"""Sizes far above real use. Beyond them, input is refused before it can exhaust the machine."""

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


def check_limit(what: str, count: int, where: object) -> None:
    if count > LIMITS[what]:
        raise InputError(f"{where} has {count:,} {what}, and the limit is {LIMITS[what]:,}.")
