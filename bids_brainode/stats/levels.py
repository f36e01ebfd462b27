"""One contrast at each level: features or edges, regions, pairs of networks, components and the whole connectome.

All levels share one set of shuffles, and the edges are shuffled only once for all that build on them.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from bids_brainode.arrays import Floats, Integers
from bids_brainode.stats.edges import Averages, Features, membership
from bids_brainode.stats.glm import Model
from bids_brainode.stats.permutation import Shuffles
from bids_brainode.stats.squared_t import SquaredT

LEVELS = ("edges", "regions", "networks", "components", "omnibus")
ROUNDING = 1e-10


@dataclass(frozen=True)
class RegionLabels:
    """The regions' names, and their networks, which are NaN where unknown."""

    names: pd.Series
    networks: pd.Series

    def network_pairs(self, first: Integers, second: Integers) -> tuple[pd.DataFrame, Integers]:
        """List the pairs of networks that have edges, and the pair of each edge between these regions, or -1."""
        codes, names = pd.factorize(self.networks, sort=True)
        low, high = np.sort([codes[first], codes[second]], axis=0)
        keys = np.where(low < 0, -1, low * len(names) + high)
        found = np.unique(keys[keys >= 0])
        low, high = np.divmod(found, max(len(names), 1))
        pairs = pd.DataFrame({"network": names[low], "other_network": names[high]})
        return pairs, np.where(keys < 0, -1, np.searchsorted(found, keys))


class Null:
    """What is kept of each shuffle's t: the largest, each region's evidence, and the edges beyond `threshold`."""

    def __init__(self, features: Features, shuffles: int, dof: float, by_region: bool, threshold: float | None) -> None:
        self.features = features
        self.dof = dof
        self.threshold = threshold
        self.largest = np.zeros(shuffles)
        self.by_region = by_region
        # These are by a batch's first shuffle. `beyond` has rows of (edge, shuffle within the batch, whether t > 0).
        # Thousands of little arrays, left between the large temporary ones, would fragment the heap by gigabytes.
        self.beyond: dict[int, bytearray] = {}
        self._logs: dict[int, torch.Tensor] = {}

    def add(self, block: slice, shuffles: slice, t: SquaredT) -> None:
        """Keep what is needed of the (features, shuffles) `t` of one block and one batch, and use up its squares."""
        largest = self.largest[shuffles]
        if self.threshold is None or largest.min() < self.threshold:
            np.maximum(largest, t.squares.amax(0).sqrt_().cpu().numpy(), out=largest)
        if self.threshold is not None:
            edge, shuffle, values = t.beyond(self.threshold)
            # Once each shuffle has had a t beyond the threshold, only such a t can be a new largest.
            np.maximum.at(largest, shuffle, np.abs(values, dtype=float))
            found = np.stack([edge + block.start, shuffle, values > 0], axis=1, dtype=np.int32)
            self.beyond.setdefault(shuffles.start, bytearray()).extend(found.tobytes())
        if self.by_region:
            # Close to the squared z with the same p, so that one wild t cannot make a region.
            logs = t.squares.mul_(1 / float(self.dof)).log1p_()
            if shuffles.start not in self._logs:
                self._logs[shuffles.start] = logs.new_zeros((self.features.data.shape[1], logs.shape[1]))
            for regions in self.features.ends:
                self._logs[shuffles.start].index_add_(0, torch.from_numpy(regions[block]).to(logs.device), logs)

    def evidence(self) -> Floats:
        """Give the sum over each region's edges, as (regions, shuffles)."""
        return torch.cat([self._logs[start] for start in sorted(self._logs)], dim=1).mul_(self.dof).cpu().numpy()

    def components(self, start: int) -> tuple[Integers, Integers, Integers]:
        """Find the edges beyond the threshold in one batch, each with its shuffle and its component."""
        edge, shuffle, positive = np.frombuffer(self.beyond[start], np.int32).reshape(-1, 3).T.astype(int)
        # One graph holds a copy of the regions for each shuffle and sign.
        offset = (2 * shuffle + positive) * self.features.data.shape[1]
        first, second = (offset + regions[edge] for regions in self.features.ends)
        graph = sparse.coo_array((np.ones(len(edge)), (first, second)), shape=(second.max(initial=0) + 1,) * 2)
        return edge, start + shuffle, connected_components(graph, directed=False)[1][first]


def of_features(model: Model, shuffles: Shuffles, response: Floats) -> pd.DataFrame:
    """Test each column of a (people, features) response, and correct over them."""
    fit = model.fit(response)
    null = Null(Features(response), len(shuffles), model.dof, False, None)
    shuffles.each_t(fit.residuals, partial(null.add, slice(None)))
    return _corrected(fit.table(), model, shuffles, null)


def of_feature_blocks(
    model: Model, shuffles: Shuffles, features: Features, by_region: bool = False, threshold: float | None = None
) -> tuple[pd.DataFrame, Null]:
    """Test every feature, a block at a time."""
    null = Null(features, len(shuffles), model.dof, by_region, threshold)
    tables = []
    for block, values in features.blocks():
        fit = model.fit(model.design.response(values))
        shuffles.each_t(fit.residuals, partial(null.add, block))
        tables.append(fit.table())
    return _corrected(pd.concat(tables, ignore_index=True), model, shuffles, null), null


def of_connectomes(
    model: Model, shuffles: Shuffles, features: Features, atlas: RegionLabels, levels: Collection[str], forming_p: float
) -> dict[str, pd.DataFrame]:
    """Test the edges and each of `levels`, with a table for each. Edges with p under `forming_p` form components."""
    threshold = model.threshold(forming_p) if "components" in levels else None
    edges, null = of_feature_blocks(model, shuffles, features, "regions" in levels, threshold)
    first, second = features.ends
    count = len(atlas.names)
    ends = {"region": first, "other_region": second}
    names = pd.DataFrame({name: pd.Categorical.from_codes(codes, atlas.names) for name, codes in ends.items()})
    tables = {"edges": names.join(edges)}
    real = Null(features, 1, model.dof, "regions" in levels, threshold)
    observed_t = torch.from_numpy(np.nan_to_num(model.comparable_t(edges)))[:, None]
    real.add(slice(0, len(features)), slice(0, 1), SquaredT(observed_t.square(), observed_t))
    if "components" in levels:
        tables["components"], tables["edges"]["component"] = _components(shuffles, tables["edges"], real, null)
    if not {"regions", "networks", "omnibus"} & set(levels):
        return tables

    pairs, pair_of_edge = atlas.network_pairs(first, second)
    of_region = membership(first, count) + membership(second, count)
    if features.hypothesis is not None:
        # The far ends of a seed's edges have so few that their chance values would drown the seed's own test.
        of_region = sparse.csr_array(of_region.multiply(features.hypothesis.regions))
    sets = [of_region, membership(pair_of_edge, len(pairs)), membership(np.zeros_like(first), 1)]
    averages = Averages(sparse.hstack(sets, format="csr"), len(model.variances))
    for block, values in features.blocks():
        averages.add(block, model.design.response(values))
    by_region, by_pair, overall = np.split(averages.result(), [count, -1], axis=1)
    if "regions" in levels:
        tested = edges["p"].notna().to_numpy(float) @ of_region
        regions = _regions(model.fit(by_region).table(), shuffles, tested, real, null)
        tables["regions"] = atlas.names.to_frame("region").join(regions)
    if "networks" in levels and len(pairs):
        tables["networks"] = pairs.join(of_features(model, shuffles, by_pair))
    if "omnibus" in levels:
        tables["omnibus"] = _omnibus(model, shuffles, features, by_region, overall)
    return tables


def _corrected(table: pd.DataFrame, model: Model, shuffles: Shuffles, null: Null) -> pd.DataFrame:
    """Add `p_fdr`, and `p_fwe` from each shuffle's largest t."""
    p_fwe = shuffles.p(np.abs(model.comparable_t(table)), null.largest)
    return table.assign(p_fdr=_fdr(table["p"]), p_fwe=np.maximum(p_fwe, table["p"]))


def _fdr(p: pd.Series) -> pd.Series:
    tested = p.dropna()
    return pd.Series(stats.false_discovery_control(tested), tested.index, float)


def _regions(means: pd.DataFrame, shuffles: Shuffles, tested: Floats, real: Null, null: Null) -> pd.DataFrame:
    """Test each region for any change in its edges, even if gains and losses cancel in the effect on their mean."""
    observed = real.evidence()[:, 0] / np.where(tested > 0, tested, np.nan)
    chance = null.evidence()
    chance /= np.where(tested > 0, tested, np.inf)[:, None]
    p = pd.Series([float(shuffles.p(value, region_null)) for value, region_null in zip(observed, chance, strict=True)])
    corrected = {"p_fdr": _fdr(p), "p_fwe": shuffles.p(observed, chance.max(0))}
    return means.drop(columns="p").assign(statistic=observed, p=p, **corrected)


def _components(shuffles: Shuffles, edges: pd.DataFrame, real: Null, null: Null) -> tuple[pd.DataFrame, pd.Series]:
    """Compute the network-based statistic, by extent and for each sign apart, and each edge's component."""
    largest = np.zeros(len(shuffles))
    for start in null.beyond:
        _, shuffle, component = null.components(start)
        np.maximum.at(largest, shuffle, np.bincount(component).astype(float)[component])
    edge, _, component = real.components(0)
    sizes = pd.Series(component).value_counts()
    number = pd.Series(sizes.index.get_indexer(component) + 1, edge, "Int64", "component")
    members = edges.loc[edge].join(number)
    table = members.groupby("component").agg(
        n=("n", "min"), edges=("n", "size"), effect=("effect", "mean"), effect_size=("effect_size", "mean")
    )
    ends = members.melt("component", ["region", "other_region"])
    table.insert(2, "regions", ends.groupby("component")["value"].nunique())
    p = shuffles.p(table["edges"].to_numpy(float), largest)
    return table.assign(p=p, p_fwe=p).reset_index(), number


def _omnibus(model: Model, shuffles: Shuffles, features: Features, by_region: Floats, overall: Floats) -> pd.DataFrame:
    """Test the mean of all edges, and the pattern without it: the global signal would swamp one test of both."""
    gram = np.zeros((len(overall), len(overall)), np.float32)
    first, second = features.ends
    for block, values in features.blocks():
        response = model.design.response(values)
        if features.hypothesis is None:
            pattern = response - by_region[:, first[block]] - by_region[:, second[block]] + overall
        else:
            # A region may have a single edge here, of which its mean would leave nothing.
            pattern = response - overall
        pattern[np.abs(pattern) < ROUNDING * np.abs(response)] = 0
        residuals = model.fit(pattern).residuals
        gram += residuals @ residuals.T
    observed, null = shuffles.pooled_f(gram)
    statistic = np.array([observed if gram.any() else np.nan])
    explained = np.trace(model.tested.T @ gram @ model.tested) / np.trace(gram) if gram.any() else np.nan
    pattern_row = pd.DataFrame(
        {
            "n": len(model.design.rows),
            "effect_size": explained,
            "statistic": statistic,
            "p": shuffles.p(statistic, null),
        }
    )
    mean_row = of_features(model, shuffles, overall)
    mean_row = mean_row.assign(statistic=np.nan, p=mean_row.pop("p_fwe")).drop(columns="p_fdr")
    table = pd.concat([mean_row, pattern_row], ignore_index=True)
    table.insert(0, "measure", ["mean", "pattern"])
    table["p"] = table.pop("p")  # moves it after the statistic
    table["p_fwe"] = (2 * table["p"]).clip(upper=1)  # Bonferroni, for the two tests
    return table
