"""What OUTPUT already holds of a person, and would be pooled with the run at hand."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.records import Record, read_records, write_record
from bids_brainode.workflows.messages import logger

WITHDRAWN = "its file is no longer in the input"


def check_neighbours(output: Path, planned: Sequence[Record]) -> None:
    """Refuse to join another study's namesake, and stop pooling runs that were renamed or deleted. Their files stay."""
    run = planned[0]
    for earlier in read_records(output, run.label):
        if earlier.status != "usable" or any(
            earlier.entities.get(key) != run.entities.get(key) for key in ("ses", "task")
        ):
            continue
        # A link whose content was dropped still counts as there.
        gone = not os.path.lexists(f"{run.input_dir}/{earlier.input_file}")
        replaced = any(record.name == earlier.name and is_of_another_dataset(earlier, record) for record in planned)
        if replaced or (gone and earlier.input_dir != run.input_dir):
            raise InputError(
                f"{output} already holds {earlier.name} from other data, in {earlier.input_dir}. "
                f"Use a new OUTPUT, or delete sub-{run.label} from this one."
            )
        if gone:
            logger.warning("%s is excluded: %s.", earlier.name, WITHDRAWN)
            write_record(output, replace(earlier, status="excluded", reason=WITHDRAWN, key=None))


def is_of_another_dataset(earlier: Record, planned: Record) -> bool:
    """Two studies both have a sub-01. A dataset that only moved is no other."""
    elsewhere = earlier.status == "usable" and earlier.input_dir != planned.input_dir
    return elsewhere and earlier.input_checksums != planned.input_checksums
