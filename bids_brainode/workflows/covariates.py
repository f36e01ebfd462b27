"""A person's covariates, put together in the same way at both levels."""

from collections.abc import Collection, Mapping, Sequence

from bids_brainode.io.participants import Row, covariate_values
from bids_brainode.io.records import Record
from bids_brainode.io.sheets import column_name
from bids_brainode.io.stored import pooled_mean_fd
from bids_brainode.workflows.tasks import Covariates

DEFAULT_COVARIATES = ("site", "age", "sex", "mean_fd")


def from_table(rows: Mapping[str, Row], names: Collection[str]) -> dict[str, Covariates]:
    """Each participant's values. Those that the table leaves blank are absent."""
    columns = {name: covariate_values(rows, column_name(name)) for name in names}
    return {label: {name: values[label] for name, values in columns.items() if label in values} for label in rows}


def with_motion(covariates: Covariates, records: Sequence[Record]) -> Covariates:
    """The mean FD of the runs themselves outranks the table's."""
    measured = pooled_mean_fd(records)
    return covariates if measured is None else covariates | {"mean_fd": measured}
