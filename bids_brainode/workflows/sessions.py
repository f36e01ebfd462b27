"""Which other session lends its controls to one that has none."""

import re
from collections.abc import Collection

from bids_brainode.io.names import entities_of, without


def nearest_sessions(analysis: str, analyses: Collection[str]) -> list[str]:
    """The analyses of the same task and atlas in other sessions, the nearest first, and of two the earlier.

    Labels that each hold a number, such as `6m` and `12m`, are as far apart as those. Others count in their order.
    """
    shared = without(entities_of(analysis), ["ses"])
    names = sorted(name for name in {analysis, *analyses} if without(entities_of(name), ["ses"]) == shared)
    numbers = [re.findall(r"\d+", entities_of(name).get("ses", "")) for name in names]
    places = {
        name: int(own[0]) if all(numbers) else rank for rank, (name, own) in enumerate(zip(names, numbers, strict=True))
    }
    others = (name for name in names if name != analysis)
    return sorted(others, key=lambda name: (abs(places[name] - places[analysis]), places[name]))


def borrowing_note(lender: str) -> str:
    return (
        f"This session has too few controls, so everyone is scored against those of {lender}, with their own scans "
        "left out. Whatever else differs between the sessions counts as unusual too."
    )
