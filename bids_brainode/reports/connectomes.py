"""Connectomes, with their regions ordered by network."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_brainode.arrays import Floats
from bids_brainode.reports.drawing import GREY, INK, SIGNED, canvas, evenly, short

MOST_CELLS = 400
# Few levels keep the picture small, and an odd number leaves zero white.
LEVELS = 21
SMALLEST_NAMED_SHARE = 0.022


def by_network(regions: pd.DataFrame) -> pd.DataFrame:
    """The same rows under the same index, each network's together."""
    return regions.sort_values("network", kind="stable")


def how_to_read(regions: pd.DataFrame) -> str:
    order = (
        "Regions are ordered by network, so networks show as red blocks on the diagonal."
        if regions["network"].notna().any()
        else "The atlas names no networks, so regions stand in its own order."
    )
    thinned = f" {MOST_CELLS} evenly spaced regions of {len(regions):,} are drawn." * (len(regions) > MOST_CELLS)
    return f"Each cell is the correlation of two regions. {order} Grey regions are not covered.{thinned}"


def draw_connectomes(connectomes: Mapping[str, Floats], regions: pd.DataFrame) -> Figure:
    """Draw each (regions, regions) matrix under its title, all on one scale."""
    shown = by_network(regions).iloc[evenly(len(regions), MOST_CELLS)]
    columns = min(len(connectomes), 2)
    rows = -(-len(connectomes) // columns)
    figure, axes = canvas(5.4 if columns == 1 else 0.4 + 3 * rows, rows, columns)
    figure.set_layout_engine("compressed")
    colours = colormaps[SIGNED].resampled(LEVELS).with_extremes(bad=GREY)
    for ax, (title, connectome) in zip(axes, connectomes.items(), strict=False):
        cells = connectome[np.ix_(shown.index, shown.index)]
        extent = (0, len(regions), len(regions), 0)
        image = ax.imshow(cells, colours, vmin=-1, vmax=1, interpolation="none", extent=extent)
        ax.set(title=short(title, 40), xlabel="Region", ylabel="Region")
        ax.spines[:].set_visible(False)
        mark_networks(ax, regions["network"])
        ax.label_outer()
    for ax in axes[len(connectomes) :]:
        ax.set_axis_off()
    figure.colorbar(image, ax=axes[:columns], label="Pearson r", shrink=0.6, ticks=[-1, 0, 1]).outline.set_linewidth(0)
    return figure


def mark_networks(ax: Axes, networks: pd.Series) -> None:
    sizes = networks.value_counts().sort_index()
    if sizes.empty:
        return
    ends = sizes.cumsum()
    for draw in (ax.hlines, ax.vlines):
        draw(ends[ends < len(networks)], 0, len(networks), INK, linewidth=0.3, alpha=0.6)
    middles = (ends - sizes / 2)[sizes >= SMALLEST_NAMED_SHARE * len(networks)]
    names = [short(name, 20) for name in middles.index]
    ax.set_yticks(middles, names, fontsize=7)
    ax.set_xticks(middles, names, fontsize=7, rotation=90)
    ax.tick_params(length=0)
