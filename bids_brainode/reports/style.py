"""What the charts and the figures share: colours, sizes, short names and the order of regions."""

from urllib.parse import quote

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, Integers

# Okabe and Ito's colours and ColorBrewer's scales stay apart under the common kinds of colour blindness.
BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
ORANGE = "#e69f00"
PURPLE = "#cc79a7"
VIOLET = "#6a51a3"
SKY = "#56b4e9"
INK = "#1f2a37"
GREY = "#8a94a1"
FAINT = "#dfe3e8"
AMBER = "#f7d69b"
# Red and blue mean more and less connectivity. How unusual something is, and less so, are purple and green.
SIGNED = "RdBu_r"
UNSIGNED = "Purples"
DEVIATION = "PRGn_r"

WIDTH = 8.0
FONT_SIZE = 8.5
SMALLEST_NAMED_SHARE = 0.022


def paler(colour: str) -> str:
    """Mix a colour such as `#0072b2` with white."""
    return "#" + bytes(round(0.4 * level + 0.6 * 255) for level in bytes.fromhex(colour[1:])).hex()


def svg_as_data_uri(svg: str) -> str:
    # Few different characters need quoting, and `quote` would look at each of a hundred thousand in turn.
    for character in sorted(set(svg), key=lambda character: character != "%"):
        if (quoted := quote(character, safe=" =:;,/()+")) != character:
            svg = svg.replace(character, quoted)
    return f"data:image/svg+xml,{svg}"


def short(name: object, most: int = 28) -> str:
    """Cut a name so that it fits into a figure, without the control characters that SVG forbids."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def evenly(count: int, most: int) -> Integers:
    """The indices of `count` things, or of `most` evenly spaced ones. Pictures need no more cells than pixels."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def by_network(regions: pd.DataFrame) -> pd.DataFrame:
    """The same rows under the same index, each network's together."""
    return regions.sort_values("network", kind="stable")


def network_blocks(networks: pd.Series) -> tuple[Floats, dict[float, str]]:
    """Find where networks meet in the order of `by_network`, and the larger ones' names by their middles."""
    sizes = networks.value_counts().sort_index()
    ends = sizes.cumsum()
    middles = (ends - sizes / 2)[sizes >= SMALLEST_NAMED_SHARE * len(networks)]
    return ends[ends < len(networks)].to_numpy(float), {middle: short(name, 20) for name, middle in middles.items()}
