"""matplotlib in the house style, for the group's figures."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_brainode.reports.style import FONT_SIZE, GREY, INK, WIDTH, svg_as_data_uri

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


@contextmanager
def house_style() -> Iterator[None]:
    """Draw alike whatever the user's matplotlibrc says."""
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # The browser sets the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def canvas(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    """Make a figure as wide as the page and `height` inches high, with its axes in reading order."""
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def laid_out(figure: Figure) -> Figure:
    """Lay a figure out and detach its layout engine, with which savefig would draw it twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    return figure


def as_data_uri(figure: Figure) -> str:
    svg = io.StringIO()
    laid_out(figure).savefig(svg, format="svg", metadata=NO_METADATA)
    return file_as_data_uri(svg.getvalue())


def file_as_data_uri(svg: str) -> str:
    """Embed a figure that matplotlib saved, without its preamble and its indentation, and in the reader's font."""
    text = " ".join(svg.split()).replace("'DejaVu Sans'", "system-ui")
    return svg_as_data_uri(text[text.index("<svg") :])
