"""The look that all figures share. Groups differ by line and marker as well as by colour-blind-safe colour."""

import io
import re
import textwrap
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from itemlens.forks import fork_safe

INK = "#1c2430"
GREY = "#667080"
FAINT = "#d9dde3"
BLUE = "#0072b2"
ORANGE = "#d55e00"
_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9", "#777777")
_LINES = ("-", "--", "-.", ":")
_MARKERS = "os^DvP<X"
_OTHER_SCRIPTS = (
    *("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Hiragino Sans", "Arial Unicode MS"),
)
WIDTH = 5.6
"""Inches: a journal's text width, and still legible on a phone."""
_turn = fork_safe(threading.RLock())


def look(series: int) -> dict[str, Any]:
    """Past the last colour, the lines and markers shift, so that series of one colour still differ."""
    lap, place = divmod(series, len(_COLOURS))
    return {
        "color": _COLOURS[place],
        "linestyle": _LINES[(place + lap) % len(_LINES)],
        "marker": _MARKERS[(place + lap // len(_LINES)) % len(_MARKERS)],
    }


def look_of(label: str, labels: Sequence[str]) -> dict[str, Any]:
    """A group's own look in every figure, whichever groups are drawn beside it. A pooled reference is none of them."""
    return look(labels.index(label)) if label in labels else {"color": GREY, "linestyle": "-", "marker": "o"}


def short(text: str, longest: int = 24) -> str:
    """Shortened in the middle, since long names usually differ at their ends."""
    wide = sum(ord(letter) > 0x2E7F for letter in text) > len(text) / 2
    longest = longest * 3 // 5 if wide else longest
    return text if len(text) <= longest else f"{text[: longest - longest // 3 - 1]}…{text[-(longest // 3) :]}"


def without_shared_opening(names: Sequence[str]) -> list[str]:
    """Questions often begin alike, and shortening them would otherwise keep only what they share."""
    words = [name.split() for name in names]
    shared = next((place for place, column in enumerate(zip(*words, strict=False)) if len(set(column)) > 1), 0)
    return list(names) if shared < 2 else [f"…{' '.join(own[shared:])}" for own in words]


def label_inches(labels: list[str]) -> float:
    return 0.2 + max(
        (
            sum(0.125 if ord(letter) > 0x2E7F else 0.085 if letter.isupper() else 0.072 for letter in label)
            for label in labels
        ),
        default=0,
    )


def wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=3, placeholder="…"))


@cache
def _settings() -> dict[Any, Any]:
    installed = {font.name for font in fontManager.ttflist}
    defaults = {name: matplotlib.rcParamsDefault[name] for name in matplotlib.rcParamsDefault if name != "backend"}
    return defaults | {
        "font.family": ["DejaVu Sans", *(name for name in _OTHER_SCRIPTS if name in installed)],
        "font.size": 9,
        "text.parse_math": False,  # a dollar sign in a label is a dollar sign
        "text.usetex": False,
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "legend.frameon": False,
        "figure.dpi": 110,
        "savefig.dpi": 300,
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    }


@contextmanager
def styled() -> Iterator[None]:
    """Draw by matplotlib's defaults and our settings, whatever the caller's are, and put the caller's back.

    Those settings belong to the whole process, so threads take turns.
    """
    with _turn, matplotlib.rc_context(_settings()), warnings.catch_warnings():
        # The browser draws the text in its own fonts, so a glyph that is missing here does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Plot(Figure):
    """A matplotlib figure that a notebook can show without pyplot."""

    def _repr_svg_(self) -> str:
        return svg(self)


def canvas(
    height: float, left: float = 0.65, top: float = 0.3, bottom: float = 0.5, right: float = 0.15
) -> tuple[Plot, Any]:
    """A figure and its axes, with margins in inches. Fixed margins draw in half the time of an automatic layout."""
    figure = Plot((WIDTH, height))
    return figure, figure.add_axes(
        (left / WIDTH, bottom / height, 1 - (left + right) / WIDTH, 1 - (top + bottom) / height)
    )


def svg(figure: Figure, salt: str = "", description: str = "") -> Markup:
    buffer = io.StringIO()
    with styled(), matplotlib.rc_context({"svg.hashsalt": salt or "itemlens"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    drawing = buffer.getvalue()
    drawing = re.sub(r'<g id="\w+\.?\w*_\d+">', "<g>", drawing[drawing.index("<svg") :])
    drawing = re.sub(r"font-family: 'DejaVu Sans'[^;\"]*", "font-family: inherit", re.sub(r"\s*\n\s*", " ", drawing))
    return Markup('<svg role="img" aria-label="{}"').format(description) + Markup(drawing.removeprefix("<svg"))
