"""The look that all figures share, and matplotlib's figures as images for a page."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_brainode.arrays import Floats, Integers

# Okabe and Ito's colours and ColorBrewer's scales stay apart under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, GREY, FAINT, AMBER = "#1f2a37", "#8a94a1", "#dfe3e8", "#f7d69b"
# Red and blue mean more and less connectivity. How unusual something is, and less so, are purple and green.
SIGNED, UNSIGNED, DEVIATION = "RdBu_r", "Purples", "PRGn_r"

WIDTH, FONT_SIZE = 8.0, 8.5
STYLE = {
    "font.size": FONT_SIZE,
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


def by_network(regions: pd.DataFrame) -> pd.DataFrame:
    """The same rows under the same index, each network's together."""
    return regions.sort_values("network", kind="stable")


def network_blocks(networks: pd.Series) -> tuple[Floats, dict[float, str]]:
    """With regions in the order of `by_network`: where networks meet, and the larger ones' names by their middles."""
    sizes = networks.value_counts().sort_index()
    ends = sizes.cumsum()
    middles = (ends - sizes / 2)[sizes >= SMALLEST_NAMED_SHARE * len(networks)]
    return ends[ends < len(networks)].to_numpy(float), {middle: short(name, 20) for name, middle in middles.items()}
