"""The plain charts that every person's page has, written straight as SVG.

matplotlib takes longer over a page's axes and ticks than both models take over the run. It still gives the colour
scales and the round numbers, and draws the group's figures. Lengths are in points, from the top left.
"""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image, ImageColor

from bids_brainode.arrays import Floats, Integers
from bids_brainode.reports.style import FONT_SIZE, GREY, INK, WIDTH

PAGE_WIDTH = 72 * WIDTH
TICK = 3.5


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Axis:
    """An axis, with its `start` at the left or the bottom. `ticks` are values, or names by value, or round numbers.

    Names along the bottom are turned by `turn` degrees.
    """

    start: float
    end: float
    label: str = ""
    ticks: Mapping[float, str] | Sequence[float] | None = None
    turn: int = 0
    size: float = FONT_SIZE

    @classmethod
    def around(cls, values: ArrayLike, label: str, ticks: Sequence[float] | None = None) -> Self:
        """Make an axis with a little room on both sides of the `values`."""
        known = np.ma.masked_invalid(np.asarray(values, float)).compressed()
        low, high = (known.min(), known.max()) if len(known) else (0, 0)
        margin = 0.05 * (high - low or 1)
        return cls(low - margin, high + margin, label, ticks)

    def bare(self) -> Self:
        """The same without words, for a plot whose neighbour has them."""
        return replace(self, label="", ticks=())

    def share(self, values: ArrayLike) -> Floats:
        return (np.asarray(values, float) - self.start) / (self.end - self.start)

    def names(self, length: float) -> Mapping[float, str]:
        if isinstance(self.ticks, Mapping):
            return self.ticks
        values: Any = self.ticks
        if values is None:
            values = MaxNLocator(int(np.clip(length / 20, 4, 8)), steps=[1, 2, 5, 10]).tick_values(self.start, self.end)
        values = np.asarray(values)[np.abs(self.share(values) - 0.5) <= 0.5 + 1e-9].round(9)
        return {value: f"{value:zg}".replace("-", "\N{MINUS SIGN}") for value in values}

    def room(self, length: float = 100) -> float:
        """Measure the room that the longest name takes."""
        return self.size * max(map(_width, self.names(length).values()), default=0)


@dataclass(frozen=True)
class Scale:
    """Values from `low` to `high` in `levels` steps of a matplotlib colour map. NaN has the colour `missing`."""

    colours: str
    low: float
    high: float
    levels: int = 255
    missing: str = GREY

    def steps(self, values: ArrayLike) -> Integers:
        steps = np.floor(Axis(self.low, self.high).share(values) * self.levels).clip(0, self.levels - 1)
        return np.nan_to_num(steps, nan=self.levels).astype(np.uint8)

    @property
    def palette(self) -> list[bytes]:
        return [*_palette(self.colours, self.levels), bytes(ImageColor.getrgb(self.missing))]

    def of(self, values: ArrayLike) -> list[str]:
        palette = self.palette
        return [f"#{palette[step].hex()}" for step in self.steps(values).tolist()]


@cache
def _palette(colours: str, levels: int) -> list[bytes]:
    return [bytes(colour[:3]) for colour in colormaps[colours].resampled(levels)(range(levels), bytes=True)]


def _width(text: str) -> float:
    """Guess the width of a text in font sizes, generously, since the browser sets the text."""
    return sum(1 if ord(letter) > 0x2E00 else 0.76 if letter.isupper() else 0.6 for letter in text)


def _add(parent: ElementTree.Element, tag: str, text: str | None = None, **attributes: Any) -> ElementTree.Element:
    given = {
        name.rstrip("_").replace("_", "-"): f"{value:.2f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
        if value is not None
    }
    element = ElementTree.SubElement(parent, tag, given)
    element.text = text
    return element


def _write(parent: ElementTree.Element, text: str, x: float, y: float, anchor: str, turn: int = 0, **look: Any) -> None:
    """Write a text, with the middle of its letters at `y`."""
    turned = f"rotate({-turn} {x:.2f} {y:.2f})" if turn else None
    _add(parent, "text", text, x=x, y=y, dy=".35em", text_anchor=anchor, transform=turned, **look)


class Plot:
    """Marks at the values of two axes. Those with a `name` appear in the chart's key. NaN is not drawn."""

    def __init__(self, marks: ElementTree.Element, box: Box, x: Axis, y: Axis, key: dict[str, dict[str, Any]]) -> None:
        self.x = x
        self.y = y
        self._marks = marks
        self._box = box
        self._key = key

    def at(self, x: ArrayLike, y: ArrayLike) -> Floats:
        """(points, 2) places within the plot."""
        places = np.broadcast_arrays(self.x.share(x) * self._box.width, (1 - self.y.share(y)) * self._box.height)
        return np.stack(places, -1).reshape(-1, 2)

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 1.2, name: str = "", dash: int = 0) -> None:
        places = self.at(x, y)
        drawn = np.isfinite(places.sum(1))
        moves = np.where(np.append(False, drawn[:-1]), "L%.1f %.1f", "M%.1f %.1f")[drawn]
        steps = "".join(moves.tolist()) % tuple(places[drawn].ravel().tolist())
        look = {"stroke": colour, "stroke_width": width, "stroke_dasharray": dash or None}
        self._path(steps, name, "M0 0h16", fill="none", stroke_linejoin="round", **look)

    def segments(self, x: Sequence[ArrayLike], y: Sequence[ArrayLike], colour: str, width: float) -> None:
        """Separate lines: `x` and `y` each hold the starts and the ends."""
        ends = np.stack(np.broadcast_arrays(*x, np.nan, *y, np.nan), -1)
        self.line(ends[..., :3], ends[..., 3:], colour, width)

    def boxes(self, x: Sequence[ArrayLike], y: Sequence[ArrayLike], colour: str, name: str = "") -> None:
        """Draw rectangles. `x` and `y` each hold the starts and the ends."""
        corners = np.hstack(np.broadcast_arrays(self.at(x[0], y[0]), self.at(x[1], y[1])))
        corners = corners[np.isfinite(corners).all(1)].tolist()
        steps = "".join(f"M{x0:.2f} {y0:.2f}H{x1:.2f}V{y1:.2f}H{x0:.2f}z" for x0, y0, x1, y1 in corners)
        self._path(steps, name, "M0 -3h16v6h-16z", fill=colour)

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, diameter: float, name: str = "") -> None:
        places = self.at(x, y)
        steps = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in places[np.isfinite(places).all(1)].tolist())
        self._path(steps, name, "M8 0h0", stroke=colour, stroke_width=diameter, stroke_linecap="round")

    def circles(
        self, x: ArrayLike, y: ArrayLike, diameter: float, rim: str, width: float, fills: Sequence[str] | None = None
    ) -> None:
        """Dots of a colour each, or rings."""
        places = self.at(x, y).tolist()
        group = _add(self._marks, "g", stroke=rim, stroke_width=width)
        radius = f"{diameter / 2:.2f}"
        for (across, down), fill in zip(places, fills or ["none"] * len(places), strict=True):
            if math.isfinite(across + down):
                ElementTree.SubElement(group, "circle", cx=f"{across:.2f}", cy=f"{down:.2f}", r=radius, fill=fill)

    def text(self, x: float, y: float, text: str, size: float = FONT_SIZE) -> None:
        ((across, down),) = self.at(x, y).tolist()
        _write(self._marks, text, across, down, "start", font_size=size)

    def picture(self, cells: ArrayLike, scale: Scale, x: tuple[float, float] | None = None) -> None:
        """Fill the plot, or its stretch `x`, with (rows, columns). The first row is at the top."""
        picture = Image.fromarray(scale.steps(cells))
        content = io.BytesIO()
        picture.putpalette(b"".join(scale.palette))
        picture.save(content, "PNG", compress_level=3)
        left, right = self.at(x or (self.x.start, self.x.end), 0)[:, 0].tolist()
        _add(
            self._marks,
            "image",
            x=left,
            width=right - left,
            height=self._box.height,
            preserveAspectRatio="none",
            style="image-rendering:pixelated",
            href=f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}",
        )

    def _path(self, steps: str, name: str, sample: str, **look: Any) -> None:
        if steps:
            _add(self._marks, "path", d=steps, class_=name or None, **look)
            if name:
                self._key[name] = {"d": sample, **look}


class Chart:
    """A figure as wide as the page."""

    def __init__(self, height: float) -> None:
        self.height = height
        self._body = ElementTree.Element("g")
        self._key: dict[str, dict[str, Any]] = {}

    def plot(self, box: Box, x: Axis, y: Axis, title: str = "", *, clip: bool = True, lines: bool = True) -> Plot:
        """Add a plot. Without `lines`, the axes show their names alone."""
        frame = _add(self._body, "g", class_="plot", transform=f"translate({box.left:.2f} {box.top:.2f})")
        marks = _add(frame, "svg", width=box.width, height=box.height, overflow="hidden" if clip else "visible")
        steps = f"M0 0V{box.height:.2f}H{box.width:.2f}"
        for value, name in x.names(box.width).items():
            across = float(x.share(value)) * box.width
            steps += f"M{across:.2f} {box.height:.2f}v{TICK}"
            down, anchor = (box.height + 5, "end") if x.turn else (box.height + 11, "middle")
            _write(frame, name, across, down, anchor, x.turn, class_="x", font_size=x.size)
        for value, name in y.names(box.height).items():
            down = float(1 - y.share(value)) * box.height
            steps += f"M0 {down:.2f}h-{TICK}"
            _write(frame, name, -TICK - 2, down, "end", class_="y", font_size=y.size)
        if lines:
            _add(frame, "path", d=steps, fill="none", stroke=GREY, stroke_width=0.6)
        if x.label:
            below = 13 + x.room() * np.sin(np.radians(x.turn)) if x.turn else 24
            _write(frame, x.label, box.width / 2, box.height + below, "middle", class_="xlabel")
        if y.label:
            _write(frame, y.label, -y.room(box.height) - 14, box.height / 2, "middle", 90, class_="ylabel")
        if title:
            _write(frame, title, 0, -8, "start", class_="title", font_size=9)
        return Plot(marks, box, x, y, self._key)

    def colour_bar(self, box: Box, scale: Scale, label: str, ticks: Sequence[float] | None = None) -> None:
        """Add a colour bar, which lies or stands as `box` does."""
        axis = Axis(scale.low, scale.high, label, ticks)
        blank = Axis(0, 1, ticks=())
        values = np.interp(np.arange(scale.levels) + 0.5, [0, scale.levels], [scale.low, scale.high])
        if box.width > box.height:
            self.plot(box, axis, blank, lines=False).picture(values[None], scale)
        else:
            self.plot(box, blank, axis, lines=False).picture(values[::-1, None], scale)

    def as_svg(self) -> str:
        size = {"width": f"{PAGE_WIDTH:g}pt", "height": f"{self.height:g}pt"}
        look = {"font-family": "system-ui, sans-serif", "font-size": str(FONT_SIZE), "fill": INK}
        frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {PAGE_WIDTH:g} {self.height:g}"}
        root = ElementTree.Element("svg", frame | size | look)
        left = PAGE_WIDTH - 35
        root.append(self._body)
        for name, sample in reversed(self._key.items()):
            left -= 28 + FONT_SIZE * _width(name)
            _add(root, "path", transform=f"translate({left:.2f} 10)", **sample)
            _write(root, name, left + 21, 10, "start")
        return ElementTree.tostring(root, "unicode")
