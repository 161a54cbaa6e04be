"""--figures: every figure of the page, and every item's curves, as SVG and PNG files."""

import io
import itertools
import re

from itemlens.analysis.review import Review
from itemlens.output import FIGURES
from itemlens.parallel import announce
from itemlens.report.figures import item_figure
from itemlens.report.page import report_page
from itemlens.report.provenance import Provenance
from itemlens.report.style import Plot, short, styled, svg
from itemlens.report.wording import narrators_of


class _FigureFiles:
    """Gathers files by their names in a result folder."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._taken: set[str] = set()

    def _stem(self, description: str) -> str:
        """Safe on any file system, including those that ignore letter case."""
        words = re.sub(r"\W+", "-", short(description.replace("'", ""), 70)).strip("-")
        numbered = (f"{words}-{number}" for number in itertools.count(2))
        stem = next(own for own in itertools.chain([words], numbered) if own.casefold() not in self._taken)
        self._taken.add(stem.casefold())
        return stem

    def keep(self, figure: Plot, description: str) -> None:
        name = f"{FIGURES}/{self._stem(description)}"
        picture = io.BytesIO()
        with styled():
            figure.savefig(picture, format="png", metadata={"Software": None})
        self.files[f"{name}.png"] = picture.getvalue()
        drawing = str(svg(figure, description=description))
        self.files[f"{name}.svg"] = drawing.replace("font-family: inherit", "font-family: sans-serif").encode()

    def keep_curves(self, review: Review) -> None:
        wanted = [
            (narrator, curves, item)
            for narrator in narrators_of(review)
            for curves in narrator.variable.deciding.curves
            for item in curves.items
        ]
        for done, (narrator, curves, item) in enumerate(wanted, 1):
            self.keep(item_figure(curves.of(item), narrator, titled=True), f"Item {item} by {narrator.variable.name}")
            announce("Writing each item's figure", done, len(wanted))


def page_and_figures(review: Review, provenance: Provenance) -> dict[str, bytes]:
    figures = _FigureFiles()
    page = report_page(review, provenance, figures.keep)
    figures.keep_curves(review)
    return {"report.html": page, **figures.files}
