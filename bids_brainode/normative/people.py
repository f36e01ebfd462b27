"""A person, as the normative layer receives them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bids_brainode.signal.scan import Scan

SITE = "site"
MOTION = "mean_fd"


@dataclass(frozen=True)
class Person:
    """One participant. Their runs are pooled.

    Attributes
    ----------
    name
        Unique in a study. It also picks the person's fold, so spell it alike at both levels.
    group
        The label in the group column.
    covariates
        A string is a category, and the one named `site` is the site. `mean_fd` counts as motion.
    load_scans
        Reads the runs. It is called several times, so that a study never has to fit in memory.
    site
        For when the site is no covariate: contrasts still compare people within their sites.
    """

    name: str
    group: str
    covariates: Mapping[str, float | str]
    load_scans: Callable[[], Sequence[Scan]]
    site: str | None = None
