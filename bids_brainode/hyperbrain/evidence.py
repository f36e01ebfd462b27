"""The search for hyperedges that are stronger or weaker than the controls'.

In each window, each region seeds extra hyperedges of several sizes, grown greedily through the partial
correlations that most exceed the controls'. It also has an expected hyperedge, with its closest partners in
the controls, which is scored even when the person has lost it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.hyperbrain.config import Windowing
from bids_brainode.hyperbrain.controls import ControlStatistics, Moments, compare
from bids_brainode.hyperbrain.lost_regions import allow_for_loss, shift_of_mean
from bids_brainode.hyperbrain.matrices import among, centre_and_sd, relative, strongest, unit_size
from bids_brainode.hyperbrain.recording import WHOLE_RECORDING, Recording, find_windows
from bids_brainode.hyperbrain.residuals import CONFORMITY, PRECISION_LOST, VARIANCE

PARTNERS = np.array([1, 2, 3, 5, 9, 19])
EXPECTED_PARTNERS = 3
WINDOW_STATISTICS = (
    *(f"{ties} with {count} partners" for ties in ("group's ties", "seed's ties") for count in PARTNERS),
    *("absence", "lost ties", "disorder", "triangles", "weakest tie"),
)
GROUP_TIES = slice(0, len(PARTNERS))
SEED_TIES = slice(len(PARTNERS), 2 * len(PARTNERS))
ABSENCE = WINDOW_STATISTICS.index("absence")
# A window must beat the whole recording by this much, because there are many of them.
WINDOW_PENALTY = 1.0
# Each window's edges are needed twice, and this much of them is kept in between.
MOST_KEPT_BYTES = 50_000_000
# Seeds are grown a few at a time, so that their rows of the edges stay in the processor's cache.
CACHED_BYTES = 400_000
# What a walk learns of the regions that it meets. Stored weights depend on the order, as on that above.
MET_FEATURES = ("excess", "absence")


@dataclass(frozen=True)
class Evidence:
    """What the search found. Regions are counted among the covered ones, and window 0 is the whole recording.

    Attributes
    ----------
    windows, is_short
        The samples of each window, and whether it is of the shortest kind.
    statistics : (windows, regions, WINDOW_STATISTICS)
        Standardised over the regions and windows of each length.
    partners : (windows, regions, most partners)
        Each seed's extra hyperedge, in the order of growth.
    expected_partners : (regions, EXPECTED_PARTNERS)
    residuals, departures : (regions, RESIDUAL_FEATURES), (regions, DEPARTURES)
        Against the controls, and then against the person's other regions.
    absolute : (regions, DEPARTURES)
        The departures as they are, but for the amount of data. They stay high when much of the brain departs.
    level, median_level
        The mean and the median departure over the brain, in about the controls' SDs.
    conformity
        How well the controls' correlations predict the regions on average.
    usual : (partial and plain, regions, regions)
        The controls' correlations.
    edges
        Gives a window's (regions, regions) partial correlations, against the controls'.
    """

    windows: list[slice]
    is_short: Mask
    statistics: Floats
    partners: Integers
    expected_partners: Integers
    residuals: Floats
    departures: Floats
    absolute: Floats
    level: float
    median_level: float
    conformity: float
    usual: tuple[Floats, Floats]
    edges: Callable[[slice], Floats]

    @property
    def extra(self) -> Floats:
        """The strength of each seed's extra hyperedges, (windows, regions, sizes)."""
        # A bystander also grows into a strong group, so the seed's ties to it count too.
        both = (self.statistics[..., GROUP_TIES] + self.statistics[..., SEED_TIES]) / 2
        return both - self._penalties[:, None, None]

    @property
    def absence(self) -> Floats:
        """How far each seed has lost its expected hyperedge, (windows, regions)."""
        return self.statistics[..., ABSENCE] - self._penalties[:, None]

    @property
    def verdicts(self) -> Floats:
        """Each region's best hyperedge of either kind, (regions, MET_FEATURES). Pairs are too noisy to count."""
        return relative(np.column_stack([self.extra[..., 1:].max((0, 2)), self.absence.max(0)]))

    @property
    def departure(self) -> Floats:
        """How far each region is from the controls in ways that a second scan would show again."""
        profile, unexplained = self.departures.T
        return relative(profile / 2 + unexplained - self.residuals[:, CONFORMITY])

    @property
    def _penalties(self) -> Floats:
        return np.where(np.arange(len(self.windows)) > 0, WINDOW_PENALTY, 0.0)


def partner_counts(regions: int) -> Integers:
    """Give PARTNERS, with no hyperedge above a third of a small atlas."""
    return PARTNERS.clip(max=max(2, regions // 3))


def grow_hyperedges(edges: Floats, steps: int) -> tuple[Integers, Floats]:
    """From each seed, add the region with the largest sum of `edges` to the members so far.

    Returns the partners (regions, steps), and after each one the sum over all pairs of members.
    """
    partners = np.empty((len(edges), steps), int)
    gains = np.empty((len(edges), steps), edges.dtype)
    size = max(1, CACHED_BYTES // edges[0].nbytes)
    for first in range(0, len(edges), size):
        seeds = slice(first, first + size)
        pull = edges[seeds].copy()
        rows = np.arange(len(pull))
        pull[rows, first + rows] = -np.inf
        for step in range(steps):
            best = pull.argmax(1)
            partners[seeds, step] = best
            gains[seeds, step] = pull[rows, best]
            pull[rows, best] = -np.inf
            if step + 1 < steps:
                pull += edges.take(best, 0)
    return partners, gains.cumsum(1)


def gather_evidence(recording: Recording, controls: ControlStatistics, windowing: Windowing) -> Evidence:
    """Search the whole recording and its windows. It covers only regions that the `controls` know."""
    covered = recording.covered
    residuals, (departures,) = compare(recording, controls.connectomes)
    expected_partners = strongest(residuals.expected, EXPECTED_PARTNERS)
    measured, departures = allow_for_loss(residuals.features, departures, controls, covered)
    level_shift = shift_of_mean(departures, controls.departures, controls, covered)
    conformity_shift = shift_of_mean(measured, controls.features, controls, covered)[CONFORMITY]
    seconds = recording.amount.seconds_kept
    features = _against(measured, controls.features, covered)
    variance_unit = centre_and_sd(residuals.features[:, VARIANCE])[1] * controls.features.sd[covered, VARIANCE]
    edge_unit = float(np.linalg.norm(residuals.edges)) / len(features)
    edge_weight = 1 / among(controls.edges.sd, covered)
    np.fill_diagonal(edge_weight, 0)
    # The whole recording's edges, less the part that each window replaces.
    steady = residuals.edges - edge_unit * among(controls.edges.mean, covered)
    steady -= residuals.innovations.T @ residuals.innovations
    energy = residuals.unexplained**2

    kept: dict[tuple[int, int], Floats] = {}

    def edges(window: slice) -> Floats:
        if (found := kept.get((window.start, window.stop))) is None:
            inside = residuals.innovations[window]
            found = unit_size((steady + inside.T @ (inside * (len(energy) / len(inside)))) * edge_weight)
            if len(kept) * found.nbytes < MOST_KEPT_BYTES:
                kept[window.start, window.stop] = found
        return found

    def search(window: slice) -> tuple[Integers, Floats]:
        unpredicted = features[:, PRECISION_LOST] + np.log(energy[window].mean(0) / energy.mean(0)) / variance_unit
        return _window_statistics(edges(window), relative(unpredicted), expected_partners)

    by_length = find_windows(recording, windowing)
    by_length = {WHOLE_RECORDING: by_length[WHOLE_RECORDING]} | by_length
    partners: list[Integers] = []
    statistics = []
    for windows in by_length.values():
        found, values = zip(*map(search, windows), strict=True)
        partners.extend(found)
        statistics.append(relative(np.concatenate(values)).reshape(len(windows), len(features), -1))
    return Evidence(
        windows=[window for windows in by_length.values() for window in windows],
        is_short=np.repeat(list(by_length), [len(each) for each in statistics]) == windowing.seconds[0],
        statistics=np.concatenate(statistics),
        partners=np.array(partners),
        expected_partners=expected_partners,
        residuals=features,
        departures=_against(departures, controls.departures, covered),
        absolute=controls.level.corrected(departures, seconds),
        level=controls.level.score(departures.mean(0) + level_shift, seconds),
        median_level=controls.level.score(np.median(departures, 0) + level_shift, seconds),
        conformity=float(measured[:, CONFORMITY].mean() + conformity_shift),
        usual=(residuals.expected, among(controls.connectomes.slow, covered)),
        edges=edges,
    )


def _against(values: Floats, controls: Moments, covered: Mask) -> Floats:
    return relative((relative(values) - controls.mean[covered]) / controls.sd[covered])


def _window_statistics(edges: Floats, unpredicted: Floats, expected_partners: Integers) -> tuple[Integers, Floats]:
    seeds = np.arange(len(edges))[:, None]
    last = partner_counts(len(edges)) - 1
    partners, groups = grow_hyperedges(edges, last[-1] + 1)
    ties = edges[seeds, partners].cumsum(1)
    lost = -edges[seeds, expected_partners].sum(1) / np.sqrt(EXPECTED_PARTNERS)
    disorder = relative(np.sqrt(np.einsum("ij,ij->i", edges, edges)))
    # Triangles of strong edges also show a group whose members oppose each other.
    strong = edges - edges.clip(-1, 1)
    triangles = np.cbrt(np.einsum("ij,ij->i", strong.T @ strong, strong))
    absence = unpredicted + 0.5 * disorder + 0.25 * lost
    others = [absence, lost, disorder, triangles, -edges.min(1)]
    return partners, np.column_stack([groups[:, last], ties[:, last], *others])
