"""Scan a person for hyperedges that are too strong or too weak.

In each window, each region seeds extra hyperedges of several sizes, grown greedily through the partial
correlations that most exceed the controls'. It also has an expected hyperedge, with its closest partners in
the controls, which is scored even when the person has lost it.
"""

from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats, Integers
from bids_brainode.hyperbrain.controls import (
    PRECISION_LOST,
    VARIANCE,
    ControlStatistics,
    Residuals,
    among,
    centre_and_spread,
    relative,
    unit_size,
)
from bids_brainode.hyperbrain.recording import SHORTEST_WINDOW, Recording, windows_by_length

PARTNERS = np.array([1, 2, 3, 5, 9, 19])
EXPECTED_PARTNERS = 3
# Columns of a window's statistics. The first two have one for each number of PARTNERS.
GROUP, OWN_TIES = slice(0, len(PARTNERS)), slice(len(PARTNERS), 2 * len(PARTNERS))
ABSENCE = 2 * len(PARTNERS)
# A window must beat the whole recording by this much, because there are many of them.
WINDOW_PENALTY = 1.0


@dataclass(frozen=True)
class Evidence:
    """What the scan found. Regions are counted among the covered ones, and window 0 is the whole recording.

    Attributes
    ----------
    windows, lengths
        The samples of each window, and its nominal seconds (0 for the whole recording).
    statistics : (windows, regions, statistics)
        Standardised over the regions and windows of each length.
    partners : (windows, regions, most partners)
        Each seed's extra hyperedge, in the order of growth.
    expected_partners : (regions, EXPECTED_PARTNERS)
    features : (regions, features)
        Standardised against the controls.
    """

    windows: list[slice]
    lengths: Floats
    statistics: Floats
    partners: Integers
    expected_partners: Integers
    features: Floats

    @property
    def extra(self) -> Floats:
        """(windows, regions, sizes). A bystander also grows into a strong group, so a seed's own ties count too."""
        both = (self.statistics[..., GROUP] + self.statistics[..., OWN_TIES]) / 2
        return both - WINDOW_PENALTY * (self.lengths > 0)[:, None, None]

    @property
    def absence(self) -> Floats:
        """(windows, regions)."""
        return self.statistics[..., ABSENCE] - WINDOW_PENALTY * (self.lengths > 0)[:, None]


def partner_counts(regions: int) -> Integers:
    """PARTNERS, with no hyperedge above a third of a small atlas."""
    return PARTNERS.clip(max=max(2, regions // 3))


def grow_hyperedges(edges: Floats, steps: int) -> tuple[Integers, Floats]:
    """From each seed, add the region with the largest sum of `edges` to the members so far.

    Returns the partners (regions, steps), and after each one the sum over all pairs of members.
    """
    seeds = np.arange(len(edges))
    pull = edges.copy()
    pull[seeds, seeds] = -np.inf
    partners, gains = [], []
    for _ in range(steps):
        best = pull.argmax(1)
        partners.append(best)
        gains.append(pull[seeds, best])
        pull[seeds, best] = -np.inf
        pull += edges[best]
    return np.transpose(partners), np.cumsum(gains, axis=0).T


def gather_evidence(recording: Recording, residuals: Residuals, typical: ControlStatistics) -> Evidence:
    """Scan the whole recording and its windows."""
    covered = recording.covered
    expected_partners = np.argsort(-residuals.expected, axis=1, kind="stable")[:, :EXPECTED_PARTNERS]
    features = relative((relative(residuals.features) - typical.trait_mean[covered]) / typical.trait_spread[covered])
    variance_unit = centre_and_spread(residuals.features[:, VARIANCE])[1] * typical.trait_spread[covered, VARIANCE]
    edge_unit = float(np.linalg.norm(residuals.edges)) / len(features)
    edge_weight = 1 / among(typical.edge_spread, covered)
    np.fill_diagonal(edge_weight, 0)
    # The whole recording's edges, less the part that each window replaces with its own.
    steady = residuals.edges - edge_unit * among(typical.edge_mean, covered)
    steady -= residuals.innovations.T @ residuals.innovations
    energy = residuals.unexplained**2

    def scan(window: slice) -> tuple[Integers, Floats]:
        inside = residuals.innovations[window]
        edges = unit_size((steady + inside.T @ inside * (len(energy) / len(inside))) * edge_weight)
        unpredicted = features[:, PRECISION_LOST] + np.log(energy[window].mean(0) / energy.mean(0)) / variance_unit
        return _window_statistics(edges, relative(unpredicted), expected_partners)

    by_length = {0.0: [slice(0, len(energy))]} | windows_by_length(recording)
    partners: list[Integers] = []
    statistics = []
    for windows in by_length.values():
        found, values = zip(*map(scan, windows), strict=True)
        partners.extend(found)
        statistics.append(relative(np.concatenate(values)).reshape(len(windows), len(features), -1))
    windows = [window for windows in by_length.values() for window in windows]
    lengths = np.repeat(list(by_length), [len(each) for each in statistics])
    return Evidence(windows, lengths, np.concatenate(statistics), np.array(partners), expected_partners, features)


def _window_statistics(edges: Floats, unpredicted: Floats, expected_partners: Integers) -> tuple[Integers, Floats]:
    seeds, last = np.arange(len(edges))[:, None], partner_counts(len(edges)) - 1
    partners, groups = grow_hyperedges(edges, last[-1] + 1)
    ties = edges[seeds, partners].cumsum(1)
    lost = -edges[seeds, expected_partners].sum(1) / np.sqrt(EXPECTED_PARTNERS)
    disorder = relative(np.linalg.norm(edges, axis=1))
    # Triangles of strong edges also show a group whose members oppose each other.
    strong = edges - edges.clip(-1, 1)
    triangles = np.cbrt((strong @ strong * strong).sum(1))
    absence = unpredicted + 0.5 * disorder + 0.25 * lost
    others = [absence, lost, disorder, triangles, -edges.min(1)]
    return partners, np.column_stack([groups[:, last], ties[:, last], *others])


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
    return np.column_stack([*rule, verdicts, evidence.features, *scanned, *context]).astype(np.float32)
