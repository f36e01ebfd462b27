"""Decide which groups can be contrasted with the controls, and contrast them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.normative.contrasts import FEWEST_PEOPLE, contrast, indicators, is_aliased
from bids_brainode.normative.scoring import FEWEST_CONTROLS_FOR_P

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
