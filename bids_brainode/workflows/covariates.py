"""A person's covariates, put together in the same way at both levels."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from bids_brainode.io.cells import Cell, Row, categories
from bids_brainode.io.records import Record
from bids_brainode.io.stored import pooled_mean_fd
from bids_brainode.io.vocabulary import listed
from bids_brainode.normative.people import ACQUISITION, BOTH
from bids_brainode.workflows.tasks import Covariates

DEFAULT_COVARIATES = ("site", "age", "sex", "mean_fd")
# Labels are taken for names or dates, not for ways of scanning, if there are many and none has this many people.
FEWEST_ALIKE = 4


def with_motion(covariates: Covariates, records: Sequence[Record]) -> Covariates:
    """The mean FD of the runs themselves outranks the table's."""
    measured = pooled_mean_fd(records)
    return covariates if measured is None else covariates | {"mean_fd": measured}


def acquisition(records: Sequence[Record]) -> dict[str, str]:
    """How one person's pooled runs were scanned and preprocessed, such as `acq-mb8`, `no rec` and `dir-AP & dir-PA`."""
    found: dict[str, set[str]] = {name: set() for name in ACQUISITION}
    for record in records:
        # NiBabies writes space-MNIInfant+1 for space-MNIInfant_cohort-1, and res-02 is res-2.
        space, _, cohort = record.entities.get("space", "").partition("+")
        entities = {"cohort": cohort, **record.entities, "space": space}
        entities["res"] = entities.get("res", "").lstrip("0")
        for name, key in ACQUISITION.items():
            found[name].add(f"{key}-{entities[key]}" if entities.get(key) else f"no {key}")
    return {name: BOTH.join(sorted(labels, key=str.casefold)) for name, labels in found.items()}


def differences(people: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Of each person's `acquisition`, the parts in which they differ, by part and then by person. Also any notes."""
    differing, notes = {}, []
    for name, key in ACQUISITION.items():
        cells = {label: Cell(own[name], "") for label, own in people.items()}
        labels = categories(cells, name, [])
        counts = Counter(labels.values())
        if len(counts) >= max(FEWEST_ALIKE, len(people) / 2) and max(counts.values()) < FEWEST_ALIKE:
            notes.append(f"Hardly anyone shares a label for {key}-, so it is taken for a name and not adjusted for.")
        elif len(counts) > 1:
            differing[name] = labels
    return differing, notes


def age_notes(rows: Collection[Row]) -> list[str]:
    ages = [row["age"] for row in rows if "age" in row]
    notes = ["Ages are converted to years."] * any(cell.per_year > 1 for cell in ages)
    if rough := [cell for cell in ages if cell.is_rough_age]:
        taken = listed(sorted({f"{cell.text} as {cell.age:g}" for cell in rough}), 6)
        notes.append(f"Ages that are ranges or limits, in {len(rough)} of {len(ages)} rows, are taken so: {taken}.")
    return notes
