"""People, and how their covariates and amounts of data become the rows of a regression."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.recording import Amount
from bids_brainode.timeseries import TimeSeries

SITE = "site"
MOTION = "mean_fd"
# Categories that say how a person was scanned and preprocessed, each with the short name that starts its levels.
ACQUISITION = {f"{key}_label": key for key in ("acq", "dir", "rec", "proc", "space", "cohort", "res", "den")}
# Joins the levels of a person whose runs differ in one of those.
BOTH = " & "
INTERCEPT = "(intercept)"
AMOUNTS = ("(seconds kept)", "(share filled)", "(runs)")
# Fixed, because the controls may not differ in their amount of data at all.
AMOUNT_UNITS = np.array([0.4, 0.2, 0.7])
MOST_UNSHARED_LEVELS = 10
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
    load_runs
        Reads the runs. It is called several times, so that a study never has to fit in memory.
    site
        For when the site is no covariate: contrasts still compare people within their sites.
    acquisition
        How they were scanned, where people differ in that. Contrasts compare only those who have the same.
    """

    name: str
    group: str
    covariates: Mapping[str, float | str]
    load_runs: Callable[[], Sequence[TimeSeries]]
    site: str | None = None
    acquisition: str = ""


def level_key(text: str, name: str = "") -> str:
    """What the spellings of one level share: `UM_1` and `um_1`, or `1` and `1.0`, but not `1.1` and `1.10`."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if whole := re.fullmatch(r"\+?(-?)0*(\d+)(\.0*)?", key):
        return whole[1] + whole[2]
    return SEXES.get(key, key) if name == "sex" else key


@dataclass(frozen=True)
class Coding:
    """How to code a person.

    Attributes
    ----------
    usual_amount
        The controls' mean of `amount_terms`.
    numbers
        The centre and unit of each continuous covariate.
    levels
        The values of each category. Each has a column, because priors, not a baseline, identify the effects.
    spelled
        False in format 1, whose levels are in lower case, with `1.10` as `1.1`.
    absorbed
        Levels of the acquisition that came with an added site, whose own column stands for them.
    """

    usual_amount: Sequence[float]
    numbers: Mapping[str, Sequence[float]]
    levels: Mapping[str, Sequence[str]]
    spelled: bool = False
    absorbed: Sequence[str] = ()

    @property
    def categories(self) -> list[str]:
        """The site comes last, so that a new one only appends a column."""
        return sorted(self.levels, key=lambda name: (name == SITE, name))

    @property
    def terms(self) -> list[str]:
        """The term to which each column belongs."""
        return [INTERCEPT, *AMOUNTS, *sorted(self.numbers), *(n for n in self.categories for _ in self.levels[n])]

    def find(self, name: str, value: str) -> str | None:
        """The level of a category that `value` is a spelling of."""
        if value in self.levels[name]:
            return value
        keys = {level_key(value, name)}
        if not self.spelled:
            with suppress(ValueError):
                keys.add(f"{float(value):.15g}" if "_" not in value else value)
        return next((level for level in self.levels[name] if level_key(level, name) in keys), None)

    def row(self, person: Person, amount: Amount) -> Floats:
        amounts = (amount_terms(amount) - self.usual_amount) / AMOUNT_UNITS
        return np.concatenate([[1], amounts, self.covariate_terms(person)])

    def covariate_terms(self, person: Person) -> list[float]:
        """Also refuses a person whom this design cannot describe."""
        terms = [(_number(person, name) - centre) / unit for name, (centre, unit) in sorted(self.numbers.items())]
        for name in self.categories:
            values, known = levels_of(person, name), self.levels[name]
            found = [self.find(name, value) for value in values]
            for value, level in zip(values, found, strict=True):
                if level is not None or (name in ACQUISITION and value in self.absorbed):
                    continue
                remedy = "Code it as the reference does."
                if name == SITE:
                    remedy = "Run the group level with --reference on a study with controls from this site."
                if name in ACQUISITION:
                    remedy = "Fit a reference on controls who were scanned so, or add them to it as a new site."
                raise InputError(
                    f"{person.name} has {name} {value!r}, but the reference knows only {', '.join(known)}. {remedy}"
                )
            terms += [found.count(level) / len(found) for level in known]
        return terms


def amount_terms(amount: Amount) -> Floats:
    return np.array([np.log(amount.seconds_kept), amount.share_filled, np.log(amount.runs)])


def fit_design(people: Sequence[Person]) -> Coding:
    """Describe the covariates of a study. A level that only patients have gets a column, and so a wider null."""
    numbers, levels = {}, {}
    for name in sorted({name for person in people for name in person.covariates}):
        if name == SITE or any(isinstance(person.covariates.get(name), str) for person in people):
            levels[name] = sorted({level for person in people for level in levels_of(person, name)})
            # Such a category explains nothing, and would put identifiers into the reference.
            if len(levels[name]) == len(people) > MOST_UNSHARED_LEVELS:
                raise InputError(
                    f"The covariate {name} is text that differs for everyone. Leave it out of --covariates."
                )
        else:
            values = np.sort([_number(person, name) for person in people])
            numbers[name] = [float(values.mean()), float(values.std()) if np.ptp(values) else 1.0]
    return Coding([0.0] * len(AMOUNTS), numbers, levels, spelled=True)


def level_of(person: Person, name: str) -> str:
    value = _value(person, name)
    return value if isinstance(value, str) else f"{value:.15g}"


def levels_of(person: Person, name: str) -> list[str]:
    """Someone with runs of two kinds counts half towards each, so that either run can also be scored alone."""
    return level_of(person, name).split(BOTH) if name in ACQUISITION else [level_of(person, name)]


def _value(person: Person, name: str) -> float | str:
    value = person.covariates.get(name, np.nan)
    if not isinstance(value, str) and not np.isfinite(value):
        raise InputError(f"{person.name} has no value for the covariate {name}. Add it to the participants file.")
    return value


def _number(person: Person, name: str) -> float:
    value = _value(person, name)
    if isinstance(value, str):
        raise InputError(f"{person.name} has {name} {value!r}, but the reference needs a number there.")
    # Motion is so skewed that one restless person would otherwise set its slope.
    return float(np.log(max(value, 0) + 0.02)) if name == MOTION else value
