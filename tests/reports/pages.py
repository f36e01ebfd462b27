"""Reading a report as a person would, and changing the stored tables that it is made from."""

import base64
import io
import re
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from PIL import Image

from tests.studies import one

HOSTILE = ["<img src=x onerror=console.error(1)>", "</script><b>&amp;'", r"$\frac{1$", "{{ 7 * 7 }}", "_海马\x01"]


class Page(HTMLParser):
    """`text` is what the page says, `figures` what each figure says, and `rows` the cells of all its tables."""

    def __init__(self, path, failures=0):
        super().__init__()
        self.text, self.figures, self.rows, self.links, self._inside = "", {}, [], [], None
        html = path.read_text(encoding="utf-8")
        self.feed(html)
        self.text = " ".join(self.text.split())
        assert html.count('class="failure"') == failures, self.text

    def handle_starttag(self, tag, attributes):
        attributes, self._inside = dict(attributes), tag
        if tag == "img":
            svg = ElementTree.fromstring(unquote(attributes["src"].partition(",")[2]))
            self.figures[attributes["alt"].removeprefix("Figure: ")] = [own.text for own in svg.findall(".//{*}text")]
        elif tag == "tr":
            self.rows.append([])
        elif tag == "a" and "href" in attributes:
            self.links.append(attributes["href"])

    def handle_data(self, data):
        if self._inside not in ("style", "script"):
            self.text += f" {data}"
        if self._inside in ("td", "button", "a") and data.strip() and self.rows:
            self.rows[-1].append(data)


class Drawn:
    """One plot of a chart's SVG. Its marks are read off against the numbers on its axes."""

    def __init__(self, element):
        self.element = element

    def words(self, kind):
        return {own.text: own for own in self.element.findall(f"{{*}}text[@class='{kind}']")}

    def values(self, places, axis):
        ticks = self.words(axis)
        numbers = [float(text.replace("\N{MINUS SIGN}", "-")) for text in ticks]
        return np.polyval(np.polyfit([float(own.get(axis)) for own in ticks.values()], numbers, 1), places)

    def steps(self, name):
        """The numbers in the path that has this name in the key."""
        return np.array(re.findall(r"-?[\d.]+", self.element.find(f".//{{*}}path[@class='{name}']").get("d")), float)

    def circles(self):
        groups = [[(own.get("cx"), own.get("cy")) for own in group] for group in self.element.findall(".//{*}g")]
        places = [np.array(group, float).reshape(-1, 2) for group in groups]
        return [np.c_[self.values(own[:, 0], "x"), self.values(own[:, 1], "y")].round().tolist() for own in places]

    def pixels(self):
        content = base64.b64decode(self.element.find(".//{*}image").get("href").partition(",")[2])
        return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def plots_of(chart):
    return [Drawn(own) for own in ElementTree.fromstring(chart.as_svg()).findall(".//{*}g[@class='plot']")]


def edit(folder, pattern, change):
    path = one(folder, pattern)
    table = pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["n/a"])
    change(table).to_csv(path, sep="\t", index=False, na_rep="n/a")
