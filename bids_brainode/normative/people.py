"""A person, as the normative layer receives them."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bids_brainode.signal.scan import Scan

SITE = "site"
MOTION = "mean_fd"
# Categories that say how a person was scanned and preprocessed, each with the short name that starts its levels.
ACQUISITION = {f"{key}_label": key for key in ("acq", "dir", "rec", "proc", "space", "cohort", "res", "den")}
# Joins the levels of a person whose runs differ in one of those.
BOTH = " & "
SEXES = {"male": "m", "man": "m", "boy": "m", "female": "f", "woman": "f", "girl": "f"}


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
    acquisition
        How they were scanned, where people differ in that. Contrasts compare only those who have the same.
    """

    name: str
    group: str
    covariates: Mapping[str, float | str]
    load_scans: Callable[[], Sequence[Scan]]
    site: str | None = None
    acquisition: str = ""


def level_key(text: str, name: str = "") -> str:
    """What the spellings of one level share: `UM_1` and `um_1`, or `1` and `1.0`, but not `1.1` and `1.10`."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if whole := re.fullmatch(r"\+?(-?)0*(\d+)(\.0*)?", key):
        return whole[1] + whole[2]
    return SEXES.get(key, key) if name == "sex" else key
