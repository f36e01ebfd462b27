"""Test each region for a difference between a group and the controls (Freedman and Lane, 1983)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import ndtri
from scipy.stats import rankdata

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.normative.model import FEWEST_CONTROLS_FOR_P

PERMUTATIONS, BATCH = 4_999, 50
# A region is tested if this many people on each side have it.
FEWEST_PEOPLE = 2
TINY = 1e-8


def residualise(values: Floats, columns: Floats) -> Floats:
    """What least squares on (people, columns) leaves of (people, ...) `values`."""
    basis = orth(columns, rcond=TINY)
    return values - basis @ (basis.T @ values)


def indicators(labels: Integers) -> Floats:
    return (labels[:, None] == np.unique(labels)).astype(float)


def is_aliased(in_group: Mask, columns: Floats) -> bool:
    """Whether `columns` tell the group from the controls, or leave too little to estimate an error from."""
    return _dof(columns) < 2 or np.square(residualise(in_group.astype(float), columns)).sum() < TINY


def contrast(
    scores: Floats, in_group: Mask, sites: Integers, nuisance: Floats, rng: np.random.Generator
) -> pd.DataFrame:
    """Fit group, site and `nuisance` (people, columns) together, and permute the residuals within sites.

    `scores` (people, regions) may have NaN. They are skewed, so each region's become normal quantiles first.
    Returns each region's `effect` in residual standard deviations, its two-sided `p`, and `p_fwe` from the
    largest t over regions.
    """
    columns = np.column_stack([indicators(sites), nuisance])
    residuals, dof, information = _fit_nuisance(scores, in_group, columns)
    tested = np.square(residuals).sum(0) > TINY
    table = pd.DataFrame(np.nan, range(len(tested)), ["effect", "p", "p_fwe"])
    if not tested.any():
        return table

    # Permuting within sites leaves the sites' own columns as they are, so only the others need fitting again.
    others = residualise(orth(columns, rcond=TINY), indicators(sites))
    left, lengths, _ = np.linalg.svd(others, full_matrices=False)
    basis = np.column_stack([residualise(in_group.astype(float), columns), left[:, lengths > 0.5]])
    residuals, present, dof = residuals[:, tested], np.isfinite(scores[:, tested]).astype(float), dof[tested]
    total = np.square(residuals).sum(0)

    def t_values(orders: Integers) -> Floats:
        permuted = basis[orders].transpose(0, 2, 1)
        products = (permuted.reshape(-1, len(basis)) @ residuals).reshape(len(orders), basis.shape[1], -1)
        along_group = products[:, 0] / np.sqrt(permuted[:, 0] ** 2 @ present + TINY)
        error = (total - along_group**2 - np.square(products[:, 1:]).sum(1)).clip(min=TINY)
        return along_group / np.sqrt(error / dof)

    observed = t_values(np.arange(len(sites))[None])[0]
    as_large, maximum_as_large = np.ones((2, len(observed)))
    for done in range(0, PERMUTATIONS, BATCH):
        null = np.abs(t_values(_orders_within(sites, min(BATCH, PERMUTATIONS - done), rng))) + TINY
        as_large += (null >= np.abs(observed)).sum(0)
        maximum_as_large += (null.max(1, keepdims=True) >= np.abs(observed)).sum(0)
    effect = observed / np.sqrt(information[tested])
    table.loc[tested] = np.column_stack([effect, as_large / (PERMUTATIONS + 1), maximum_as_large / (PERMUTATIONS + 1)])
    return table


def _fit_nuisance(scores: Floats, in_group: Mask, columns: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit each region among those who have it, and leave zeros for a region that cannot be tested.

    Returns the (people, regions) residuals, and each region's degrees of dof and residual sum of squares
    of the group.
    """
    seen = ~np.isnan(scores)
    quantiles = ndtri(rankdata(scores, axis=0, nan_policy="omit") / (seen.sum(0) + 1))
    residuals = np.zeros(scores.shape)
    dof, information = np.zeros((2, scores.shape[1]))
    patterns, pattern_of_region = np.unique(seen, axis=1, return_inverse=True)
    for number, rows in enumerate(patterns.T):
        members, design = in_group[rows], columns[rows]
        if min(members.sum(), (~members).sum()) < FEWEST_PEOPLE or is_aliased(members, design):
            continue
        alike = pattern_of_region.ravel() == number
        residuals[np.ix_(rows, alike)] = residualise(quantiles[np.ix_(rows, alike)], design)
        dof[alike] = _dof(design)
        information[alike] = np.square(residualise(members.astype(float), design)).sum()
    return residuals, dof, information


def _dof(columns: Floats) -> int:
    """What is left once the group is fitted too."""
    return len(columns) - orth(columns, rcond=TINY).shape[1] - 1


def _orders_within(sites: Integers, count: int, rng: np.random.Generator) -> Integers:
    orders = np.empty((count, len(sites)), int)
    for site in np.unique(sites):
        members = np.flatnonzero(sites == site)
        orders[:, members] = rng.permuted(np.tile(members, (count, 1)), axis=1)
    return orders


CONTRAST_COLUMNS = ["group", "region", "effect", "p", "p_fwe"]


def contrast_groups(
    participants: pd.DataFrame, rows: Floats, scores: Floats, regions: Sequence[str], seed: int
) -> tuple[pd.DataFrame, list[str]]:
    """Contrast (people, regions) `scores`, given the design's `rows`. Also say which groups were refused, and why."""
    is_control = participants.control.to_numpy()
    sites = participants.site.factorize()[0]
    blocks = participants.groupby(["site", "acquisition"], dropna=False, sort=False).ngroup().to_numpy()
    tables, refusals = [], []
    for group in sorted(set(participants.group[~is_control])):
        chosen = is_control | (participants.group == group).to_numpy()
        in_group, block_columns = ~is_control[chosen], indicators(blocks[chosen])
        own, theirs = (", ".join(sorted(set(participants.acquisition[chosen][side]))) for side in (in_group, ~in_group))
        if is_control.sum() < FEWEST_CONTROLS_FOR_P:
            reason = f"the study has under {FEWEST_CONTROLS_FOR_P} controls"
        elif in_group.sum() < FEWEST_PEOPLE:
            reason = "it has one member"
        elif is_aliased(in_group, indicators(sites[chosen])):
            reason = "it is aliased with site: no site has both its members and controls"
            reason += f". Its members also have {own}, and the controls {theirs}" * (own != theirs)
        elif is_aliased(in_group, block_columns):
            reason = (
                f"it is aliased with the acquisition: its members have {own}, the controls have {theirs}, "
                "and no site scanned both alike"
            )
        elif is_aliased(in_group, np.column_stack([block_columns, rows[chosen]])):
            reason = "it is aliased with the covariates or the amount of data"
        else:
            table = contrast(scores[chosen], in_group, blocks[chosen], rows[chosen], np.random.default_rng(seed))
            tables.append(table.assign(group=group, region=regions)[CONTRAST_COLUMNS])
            continue
        refusals.append(f"The group {group} has no contrast, because {reason}.")
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=CONTRAST_COLUMNS), refusals
