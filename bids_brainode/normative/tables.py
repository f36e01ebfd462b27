"""Lay a study's scores out as tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.normative.design import level_of
from bids_brainode.normative.people import SITE, Person
from bids_brainode.normative.recording import Amount

PERSON_VALUES, REGION_VALUES = ["score", "z", "p", "rank"], ["score", "z", "p", "p_fwe"]


def blank_scores(people: Sequence[Person], regions: Sequence[str]) -> tuple[Floats, Floats]:
    """NaN for (people, PERSON_VALUES) and (people, regions, REGION_VALUES)."""
    shape = (len(people), len(regions), len(REGION_VALUES))
    return np.full((len(people), len(PERSON_VALUES)), np.nan), np.full(shape, np.nan)


def participants_table(
    people: Sequence[Person], control_label: str | None, amounts: Sequence[Amount], overall: Floats
) -> pd.DataFrame:
    described = pd.DataFrame(
        {
            "participant_id": [person.name for person in people],
            "group": [person.group for person in people],
            "control": [control_label in (None, person.group) for person in people],
            "site": [level_of(person, SITE) if SITE in person.covariates else person.site for person in people],
        }
    )
    return pd.concat([described, pd.DataFrame(amounts), pd.DataFrame(overall, columns=PERSON_VALUES)], axis=1)


def regions_table(people: Sequence[Person], regions: Sequence[str], regional: Floats) -> pd.DataFrame:
    table = pd.DataFrame(regional.reshape(-1, len(REGION_VALUES)), columns=REGION_VALUES)
    names = [person.name for person in people]
    table.insert(0, "participant_id", pd.Categorical(names, names).repeat(len(regions)))
    table.insert(1, "region", pd.Categorical(regions, regions)[np.tile(np.arange(len(regions)), len(people))])
    return table
