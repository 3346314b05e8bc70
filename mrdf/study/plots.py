"""Drawing: a figure one journal column wide, as SVG for the page and as files for a paper."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mrdf.core.files import replacing, write_csv, write_text

# Okabe and Ito's, which readers with colour blindness can tell apart. Further classes are dashed.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
GREY = "#7a8591"
CJK_FONTS = re.compile("Noto Sans (CJK|SC)|Source Han Sans|WenQuanYi|Microsoft YaHei|PingFang|Hiragino Sans|SimHei")
# In inches.
WIDTH, SIDE, MARGIN, LEGEND_LINE = 3.5, 2.75, 0.55, 0.155
LEGEND_CHARACTERS = 50


@cache
def _fonts() -> list[str]:
    installed = sorted({font.name for font in font_manager.fontManager.ttflist if CJK_FONTS.match(font.name)})
    return ["DejaVu Sans", *installed[:1], "sans-serif"]


@contextmanager
def style(**changes: Any) -> Iterator[None]:
    """An SVG keeps its text as text, so a browser shows any script, though this machine may have no font for it."""
    settings: Any = {"font.family": _fonts(), "font.size": 8, "text.parse_math": False, "lines.linewidth": 1.3}
    settings |= {"svg.fonttype": "none", "svg.hashsalt": "mrdf", "axes.spines.top": False, "axes.spines.right": False}
    with mpl.rc_context(mpl.rcParamsDefault | settings | changes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph .* missing|Matplotlib currently does not support)")
        yield


@dataclass
class Plot:
    name: str
    """Of its files."""
    title: str
    note: str
    figure: Figure
    header: list[str]
    points: list[list[Any]]
    on_page: bool = True

    @cached_property
    def svg(self) -> str:
        with style(), io.StringIO() as text:
            self.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
            return text.getvalue()

    @property
    def inline(self) -> str:
        """Matplotlib has escaped the text."""
        return re.sub(r' xmlns(:\w+)?="[^"]*"', "", self.svg[self.svg.index("<svg") :], count=2)

    def save(self, folder: Path) -> None:
        write_csv(folder / f"{self.name}.csv", self.header, self.points)
        write_text(folder / f"{self.name}.svg", self.svg)
        # Journals ask for TrueType, which most Chinese fonts cannot be embedded as.
        font_type = 3 if re.search("[\u2e80-\uffff]", self.svg) else 42
        with style(**{"pdf.fonttype": font_type}), replacing(folder / f"{self.name}.pdf") as scratch:
            self.figure.savefig(scratch, format="pdf", metadata={"CreationDate": None})


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": ("-", "--", "-.")[number // len(COLOURS) % 3]}


def wrapped(text: str, characters: int) -> str:
    """A Chinese character is twice as wide."""
    return textwrap.fill(text, characters // 2 if re.search("[\u2e80-\uffff]", text) else characters)


def square_axes(x_title: str, y_title: str, legend: Sequence[tuple[str, dict[str, Any]]]) -> tuple[Figure, Axes]:
    """The legend, of names and line styles, stands below, so that long names and many classes cover no curve."""
    labels = [wrapped(name, LEGEND_CHARACTERS) for name, _ in legend]
    below = MARGIN + LEGEND_LINE * sum(label.count("\n") + 1 for label in labels)
    height = below + SIDE + 0.1
    figure = Figure((WIDTH, height))
    axes = figure.add_axes(((MARGIN + 0.07) / WIDTH, below / height, SIDE / WIDTH, SIDE / height))
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.grid(color="#e4e8ec", linewidth=0.6)
    handles = [Line2D([], [], **options) for _, options in legend]
    figure.legend(handles, labels, loc="lower left", frameon=False, fontsize=7.5, labelspacing=0.4)
    return figure, axes
