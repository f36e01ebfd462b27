"""A group's connectomes: their means, and how far motion predicts them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from bids_brainode.io.files import read_json
from bids_brainode.io.names import GROUP_FILES
from bids_brainode.io.tables import read_connectome
from bids_brainode.reports.analysis import Analysis
from bids_brainode.reports.connectomes import draw_connectomes, how_to_read
from bids_brainode.reports.drawing import BLUE, GREY, ORANGE, canvas
from bids_brainode.reports.page import Panel
from bids_brainode.reports.tables import tabulate

# The broad line lies under the thin one, because the two are often the same.
LOOKS: dict[str, dict[str, Any]] = {
    "scrubbed": {"color": ORANGE, "linewidth": 2.6},
    "reconstructed": {"color": BLUE, "linewidth": 1.2},
}
DISTANCE_BINS = 15


def qc_fc(analysis: Analysis) -> Panel:
    edges = analysis.read("qcfc").dropna(subset=list(LOOKS))
    if edges.empty:
        return Panel(finding="QC-FC takes three or more people whose mean framewise displacement is known and differs.")
    placed = edges.dropna(subset="distance")
    figure, axes = canvas(2.6, 1, 1 if placed.empty else 2)
    reach = max(edges[list(LOOKS)].abs().max().max(), 0.1)
    for kind, look in LOOKS.items():
        axes[0].stairs(*np.histogram(edges[kind], 50, (-reach, reach)), label=kind.capitalize(), **look)
    axes[0].axvline(0, color=GREY, linewidth=0.6)
    axes[0].set(xlabel="QC-FC: an edge's correlation with mean FD", ylabel="Edges")
    figure.legend(loc="outside upper right", ncols=2)
    if not placed.empty:
        bins = placed["distance"].rank(method="first") * DISTANCE_BINS // (len(placed) + 1)
        medians = placed.groupby(bins)[["distance", *LOOKS]].median()
        for kind, look in LOOKS.items():
            axes[1].plot(medians["distance"], medians[kind], **look)
        height = max(1.1 * medians[list(LOOKS)].abs().max().max(), 0.25)
        axes[1].axhline(0, color=GREY, linewidth=0.6)
        axes[1].set(xlabel="Distance between the regions (mm)", ylabel="Median QC-FC", ylim=(-height, height))
    people = _people_with_motion(analysis)
    table = pd.DataFrame(
        {
            "connectome": [kind.capitalize() for kind in LOOKS],
            "people": people,
            "median_r": edges[list(LOOKS)].abs().median().to_numpy(),
            "chance_r": chance_median(people),
            "distance_r": placed[["distance", *LOOKS]].corr("spearman")["distance"].to_numpy()[1:],
        }
    )
    return Panel(
        "How far people's motion predicts each edge's strength. Good is narrow, centred on zero and flat over "
        "distance, with the reconstructed connectomes no worse than the scrubbed. Site and group are not adjusted for.",
        figure,
        [tabulate(table)],
        finding=f"After reconstruction, the median |QC-FC| is {edges['reconstructed'].abs().median():.2f}. "
        f"Chance gives {chance_median(people):.2f}.",
    )


def chance_median(people: int) -> float:
    """The median |r| of unrelated Gaussian values, whose r² follows a beta distribution."""
    return float(np.sqrt(betaincinv(0.5, people / 2 - 1, 0.5)))


def mean_connectomes(analysis: Analysis) -> Panel:
    names = [name for name in analysis.summary.files if name.endswith(GROUP_FILES["connectome"])]
    groups = {read_json((analysis.output / name).with_suffix(".json")).get("Group"): name for name in names}
    paths = {f"Group: {group}": name for group, name in groups.items() if group}
    means = {
        title: read_connectome(analysis.output / name) for title, name in (paths or {"Everyone": names[0]}).items()
    }
    return Panel(
        f"Reconstructed connectomes, averaged over everyone with a usable run. {how_to_read(analysis.regions)}",
        draw_connectomes(means, analysis.regions),
    )


def _people_with_motion(analysis: Analysis) -> int:
    runs, people = analysis.read("qc"), analysis.people
    usable = people["participant_id"].isin(runs["participant_id"][runs["status"] == "usable"])
    return int(people["mean_fd"][usable].count())
