"""Keep a shift of the mean connectivity out of the tests of the measures that follow it.

The mean as a covariate is not enough. From person to person a measure follows the mean with one slope, and under an
even shift with another, and the difference would be found as an effect.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, fisher_z
from bids_brainode.group.planning import MEAN_CONNECTIVITY
from bids_brainode.measures.table import GRAPH_MEASURES, Measure, measure_of
from bids_brainode.stats.edges import Averages, Features, membership

# These measures are stored as r, and not in Fisher's z.
CORRELATIONS = ("homotopic",)
RELATIVE = "It was tested in Fisher's z, less the mean of the person's edges and over their standard deviation."
CONFIRMED = (
    "Its p was the larger of two: that of this measure, and that of the mean within networks less that between them, "
    "over the standard deviation of the person's edges and without mean connectivity as a covariate."
)


class Connectivity(NamedTuple):
    """Each visit's edges in Fisher's z: their `mean`, their `sd`, and the mean within networks less that between."""

    mean: Floats
    sd: Floats
    contrast: Floats


class Response(NamedTuple):
    """The (visits, regions) `values` of one test, and any further `covariates` for it."""

    values: Floats
    covariates: dict[str, Floats]


def connectivity_of(correlations: Floats, networks: pd.Series) -> Connectivity:
    """Summarise each connectome, whose regions lie in these `networks`. One that is lacking moves no mean."""
    edges = Features(correlations, fisher_z=True)
    first, second = (networks.factorize()[0][ends] for ends in edges.ends)
    # Between networks, within one, or with a region that has none.
    kinds = np.where((first < 0) | (second < 0), 2, first == second)
    overall = Averages(membership(np.zeros(len(edges), int), 1), len(correlations))
    by_kind = Averages(membership(kinds, 3), len(correlations))
    for block, values in edges.blocks():
        overall.add(block, values)
        by_kind.add(block, values)
    between, within, _ = by_kind.result().T
    spreads = [np.nanstd(Features(matrix[None], fisher_z=True).take(slice(None))) for matrix in correlations]
    return Connectivity(overall.result()[:, 0], np.array(spreads), within - between)


def responses(name: str, values: Floats, connectivity: Connectivity) -> list[Response]:
    """List what is tested for a measure. The first gives the effect, and any other must confirm it."""
    if not measure_of(name).follows_mean_connectivity:
        return [Response(values, {})]
    mean, sd, contrast = (column[:, None] for column in connectivity)
    if name in GRAPH_MEASURES:
        return [Response(values, {MEAN_CONNECTIVITY: connectivity.mean}), Response(contrast / sd, {})]
    in_z = fisher_z(values) if name in CORRELATIONS else values
    return [Response((in_z - mean) / sd, {})]


def confirmed(table: pd.DataFrame, *others: pd.DataFrame) -> pd.DataFrame:
    """Give a test's `table` the larger p of it and the `others`. Effects that have opposite signs confirm nothing."""
    for other in others:
        agree = ~(table["effect"] * other["effect"] < 0)
        larger = {name: np.maximum(table[name], other[name]).where(agree, 1.0) for name in ("p", "p_fdr", "p_fwe")}
        table = table.assign(**larger)
    return table


def as_tested(name: str) -> Measure:
    """Name and define a measure as it is tested."""
    measure = measure_of(name)
    if not measure.follows_mean_connectivity:
        return measure
    if name in GRAPH_MEASURES:
        return replace(measure, description=f"{measure.description} {CONFIRMED}")
    return replace(measure, label=f"relative {measure.label}", description=f"{measure.description} {RELATIVE}")
