"""The look that all figures share, the glass brain, and the connectome plot."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import quote

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from bids_brainode.arrays import Floats, Integers

# Okabe and Ito's colours and ColorBrewer's scales stay apart under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, GREY, FAINT, AMBER = "#1f2a37", "#8a94a1", "#dfe3e8", "#f7d69b"
# Red and blue mean more and less connectivity. How unusual something is, and less so, are purple and green.
SIGNED, UNSIGNED, DEVIATION = "RdBu_r", "Purples", "PRGn_r"

WIDTH = 8.0
STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    # A fixed height spares matplotlib from measuring every tick label again.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markeredgewidth": 0,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    # Names come from users' files, and a $ in one is only a $.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "the same ids every time",
}
NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
BRAIN_MARGIN_MM = 6
MOST_CELLS = 400
# Few levels keep the picture small, and an odd number leaves zero white.
LEVELS = 21
SMALLEST_NAMED_SHARE = 0.022


@contextmanager
def house_style() -> Iterator[None]:
    """Draw alike whatever the user's matplotlibrc says."""
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # The browser sets the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def canvas(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, `height` inches high, and its axes in reading order."""
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def laid_out(figure: Figure) -> Figure:
    """With a layout engine still attached, savefig would draw the figure twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    return figure


def as_data_uri(figure: Figure) -> str:
    svg = io.StringIO()
    laid_out(figure).savefig(svg, format="svg", metadata=NO_METADATA)
    return svg_as_data_uri(svg.getvalue())


def svg_as_data_uri(svg: str) -> str:
    text = " ".join(svg.split()).replace("'DejaVu Sans'", "system-ui")
    return "data:image/svg+xml," + quote(text[text.index("<svg") :], safe=" =:;,/()+")


def short(name: object, most: int = 28) -> str:
    """A name that fits into a figure, without the control characters that SVG forbids."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def evenly(count: int, most: int) -> Integers:
    """The indices of `count` things, or of `most` evenly spaced ones. Pictures need no more cells than pixels."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def has_coordinates(regions: pd.DataFrame) -> bool:
    """A brain that lacked some regions could hide a finding."""
    return bool(regions["x"][regions["coverage"] > 0].notna().all())


def regions_caption(regions: pd.DataFrame) -> str:
    if has_coordinates(regions):
        return "Each dot is a region's centre, seen through the brain."
    return "Each dot is a region. The atlas gives no coordinates, so no brain is drawn."


def draw_regions(
    regions: pd.DataFrame, values: pd.Series, ringed: pd.Series, label: str, *, colours: str, reach: float
) -> Figure:
    """`values` and the mask `ringed` share the index of `regions`. A NaN value is not drawn.

    The colour scale runs at least to `reach`, so that noise looks pale.
    """
    dots = regions.assign(value=values, ringed=ringed).dropna(subset="value")
    dots = dots.sort_values("value", key=abs, kind="stable")
    highest = max(dots["value"].abs().max(), reach)
    scale = ScalarMappable(Normalize(0 if colours == UNSIGNED else -highest, highest), colours)
    size = float(np.clip(6000 / len(regions), 9, 40))
    if has_coordinates(regions):
        figure = _on_brain(dots, scale, size)
        bar = figure.colorbar(scale, figure.add_axes((0.35, 0.125, 0.36, 0.03)), orientation="horizontal", label=label)
        bar.locator = MaxNLocator(5, integer=True)
        bar.outline.set_linewidth(0)
        return figure
    figure, (ax,) = canvas(2.4)
    _scatter(ax, dots.assign(place=dots.index + 1), "place", "value", scale, size)
    ax.set(xlabel="Region, in the atlas's order", ylabel=label)
    return figure


@cache
def outline(direction: str) -> Path:
    """nilearn's glass brain as one path in MNI mm, seen along x or z. Drawn stroke by stroke, it is slow."""
    from nilearn.plotting.displays import GlassBrainAxes  # slow to import, and not every page has a brain

    ax = GlassBrainAxes(Figure().add_subplot(), direction, None).ax
    strokes = ((patch.get_transform() - ax.transData).transform_path(patch.get_path()) for patch in ax.patches)
    return Path.make_compound_path(*strokes)


def _on_brain(dots: pd.DataFrame, scale: ScalarMappable, size: float) -> Figure:
    figure = Figure((WIDTH, 3.2))
    margins = {"left": 0.065, "right": 0.995, "bottom": 0.29, "top": 0.94, "wspace": 0.26}
    axes = figure.subplots(1, 3, width_ratios=[1.2, 0.85, 1.2], gridspec_kw=margins)
    views = [
        ("Left hemisphere", "x", "y", "z", dots[dots["x"] <= 0]),
        ("From above, left on the left", "z", "x", "y", dots),
        ("Right hemisphere", "x", "y", "z", dots[dots["x"] >= 0]),
    ]
    for ax, (title, direction, across, up, seen) in zip(axes, views, strict=True):
        ax.add_artist(PathPatch(outline(direction), fill=False, edgecolor=GREY, linewidth=0.5, zorder=0))
        _scatter(ax, seen, across, up, scale, size)
        points = np.asarray(outline(direction).vertices)
        xlim, ylim = zip(points.min(0) - BRAIN_MARGIN_MM, points.max(0) + BRAIN_MARGIN_MM, strict=True)
        ax.set(xlim=xlim, ylim=ylim, aspect="equal", anchor="S")
        ax.set(title=title, xlabel=f"{across} (mm)", xticks=[-50, 0, 50], yticks=[-50, 0, 50])
        ax.set_ylabel(f"{up} (mm)", labelpad=0)
    axes[0].invert_xaxis()
    return figure


def _scatter(ax: Axes, dots: pd.DataFrame, across: str, up: str, scale: ScalarMappable, size: float) -> None:
    colours, ringed = scale.to_rgba(dots["value"].to_numpy(float)), dots[dots["ringed"]]
    ax.scatter(dots[across], dots[up], size, colours, edgecolors=GREY, linewidths=0.25, clip_on=False)
    ax.scatter(ringed[across], ringed[up], (size**0.5 + 4.5) ** 2, "none", edgecolors=INK, linewidths=1, clip_on=False)


def by_network(regions: pd.DataFrame) -> pd.DataFrame:
    """The same rows under the same index, each network's together."""
    return regions.sort_values("network", kind="stable")


def connectome_caption(regions: pd.DataFrame) -> str:
    order = (
        "Regions are ordered by network, so networks show as red blocks on the diagonal."
        if regions["network"].notna().any()
        else "The atlas names no networks, so regions are in the atlas's order."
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
