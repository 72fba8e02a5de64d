"""Reads reports and plots as a browser would, without one."""

import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

SVG = "{http://www.w3.org/2000/svg}"
UNITS = {"k": 1e3, "M": 1e6, "G": 1e9}
VOID = ("meta", "link", "br")


class Page(HTMLParser):
    """The elements of a page, which must nest properly, with their attributes and their text."""

    def __init__(self, path):
        super().__init__()
        self.open, self.elements = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))
        assert not self.open, self.open

    def handle_starttag(self, tag, attributes):
        element = {"tag": tag, "text": "", "children": [], **dict(attributes)}
        self.elements.append(element)
        if self.open:
            self.open[-1]["children"].append(element)
        if tag not in VOID:
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self.open:
            element["text"] += data

    def texts(self, tag):
        return [element["text"] for element in self.elements if element["tag"] == tag]

    def tiles(self):
        return dict(zip(self.texts("dt"), self.texts("dd"), strict=True))

    def table(self, kind):
        """The rows of cells' texts, of the first table of that class."""
        table = next(e for e in self.elements if kind in e.get("class", "").split())
        rows = (row for part in table["children"] for row in part["children"])
        return [[cell["text"] for cell in row["children"]] for row in rows]


def label_value(label):
    return float(label.rstrip("kMG").replace(",", "")) * UNITS.get(label[-1], 1)


def plotted(path, kind="line"):
    """The values of each series, read off a plot with a linear axis by its grid lines' labels."""
    frame = ElementTree.parse(path).getroot().find(f"{SVG}svg[@id='frame']")
    labels = [t for t in frame.findall(f"{SVG}text") if t.get("text-anchor") == "end"]
    (bottom, low), (top, high) = (
        (10 * float(labels[i].get("y").rstrip("%")), label_value(labels[i].text)) for i in (0, -1)
    )
    paths = frame.findall(f"{SVG}g/{SVG}svg/{SVG}path[@class='{kind}']")
    return [
        [low + (high - low) * (float(y) - bottom) / (top - bottom) for y in heights]
        for heights in (re.findall(r" (-?[\d.]+)", path.get("d")) for path in paths)
    ]
