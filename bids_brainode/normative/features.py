"""Summarise the scan into one row per region, for the scorer."""

import numpy as np

from bids_brainode.arrays import Floats
from bids_brainode.normative.evidence import Evidence
from bids_brainode.normative.recording import SHORTEST_WINDOW
from bids_brainode.normative.typical import relative


def region_features(evidence: Evidence) -> Floats:
    """(regions, features). The first two are the fixed rule.

    Its score is a soft maximum of the best extra and the best missing hyperedge, and its direction their difference.
    """
    statistics, partners = evidence.statistics, evidence.partners
    is_short = evidence.lengths == SHORTEST_WINDOW
    short = statistics[is_short] if is_short.any() else statistics
    scanned = [statistics[0], relative(short.max(0)), relative(statistics[~is_short].max(0))]
    # Pairs are too noisy to count alone.
    extra = evidence.extra[..., 1:].max(2)
    verdicts = relative(np.column_stack([extra.max(0), evidence.absence.max(0)]))

    # A region next to an anomaly is predicted badly too. Its partners' evidence lets the scorer tell them apart.
    best, seeds = extra.argmax(0), np.arange(len(verdicts))
    members = partners[best, seeds, :3]
    chosen_back = (partners[best[:, None], members, :5] == seeds[:, None, None]).any(2).mean(1)
    expected = verdicts[evidence.expected_partners]
    context = [verdicts[members].mean(1), expected.max(1), expected.mean(1), chosen_back]
    rule = [np.logaddexp(*verdicts.T), np.subtract(*verdicts.T)]
    return np.column_stack([*rule, verdicts, evidence.traits, *scanned, *context]).astype(np.float32)
