"""The two presets. A weights file stores its design, so it keeps its meaning when a preset changes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Design:
    """How a run becomes hypergraphs, how they are walked, and the size of the network.

    Attributes
    ----------
    window_seconds, whole_run
        There is one hypergraph per window length, and with `whole_run` one more of a single window.
    max_windows
        Windows overlap by half. They are lengthened where a run would need more of them than this.
    ridge
        None ranks neighbours by Pearson's r, and the network sees only walks. A number ranks them by
        partial correlation with this ridge, and the network also sees each member's features.
    min_neighbours, max_neighbours
        Bounds on the top tenth of a region's positive correlations.
    max_size, max_seeds
        The most members of a hyperedge, and the most links grown into hyperedges per window.
    walks, steps
        Walks from each member, and steps in each walk.
    time_bias
        Theta: a step back by one window length is exp(-theta) times as likely as one within the window.
    width
        The length of the network's vectors.
    """

    preset: str
    window_seconds: tuple[float, ...]
    whole_run: bool
    max_windows: int
    ridge: float | None
    min_neighbours: int
    max_neighbours: int
    max_size: int
    max_seeds: int
    walks: int
    steps: int = 2
    time_bias: float = 4.0
    width: int = 16


PRESETS = {
    "default": Design(
        preset="default",
        window_seconds=(100.0, 200.0),
        whole_run=True,
        max_windows=12,
        ridge=0.1,
        min_neighbours=5,
        max_neighbours=8,
        max_size=8,
        max_seeds=4000,
        walks=2,
    ),
    "paper": Design(
        preset="paper",
        window_seconds=(60.0,),
        whole_run=False,
        max_windows=120,
        ridge=None,
        min_neighbours=1,
        max_neighbours=100,
        max_size=16,
        max_seeds=2000,
        walks=4,
    ),
}
