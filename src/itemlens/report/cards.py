"""A card for every item, with its grouping variables side by side, and one for each testlet that is under review."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from itemlens.analysis.curves import Curves, ItemCurves
from itemlens.analysis.decisions import Row
from itemlens.analysis.distractors import OptionShares
from itemlens.analysis.review import Review
from itemlens.parallel import announce
from itemlens.report.structure import structure_sentences
from itemlens.report.style import short, without_shared_opening
from itemlens.report.views import relative_size
from itemlens.report.wording import Narrator

_MOST_PANELS = 2000
"""At some 7 kB each, more would make a page that is slow to open and too large to send."""
_MOST_COMPARISONS = 4
"""As many as the curves show."""


class Testlet(NamedTuple):
    anchor: str
    name: str
    narrator: Narrator
    items: list[str]
    sentences: list[str]


@dataclass(frozen=True, eq=False)
class Panel:
    """One item by one grouping variable."""

    narrator: Narrator
    needs_review: bool
    rows: list[Row]
    """The comparisons that are spoken of, the most pressing first."""
    unspoken: int
    """Further comparisons that put it up for review."""
    verdicts: list[Row]
    """Those comparisons by every method."""
    curves: ItemCurves | None
    options: OptionShares | None
    testlet: Testlet | None

    @property
    def sentences(self) -> list[str]:
        narrator = self.narrator
        first = self.rows[0]
        if self.needs_review:
            return [f"{narrator.direction(first)} {narrator.worth(first)}", *map(narrator.direction, self.rows[1:])]
        if first.flagged and not first.too_few:
            return [f"{narrator.direction(first)} The difference is real but negligible."]
        return [narrator.explain(first)]

    @property
    def note(self) -> str:
        """Without what the testlet's card, or the sentence, has said."""
        row = self.rows[0]
        note = (row.note or "").replace(f"The groups differ on {row.referred_with} as a whole.", "").strip()
        return "" if note in self.sentences[0] else note


class Card(NamedTuple):
    item: str
    panels: list[Panel]


class _Panels:
    """One variable's results, indexed by item."""

    def __init__(self, narrator: Narrator, testlets: list[Testlet]) -> None:
        variable = narrator.variable
        self._narrator = narrator
        self._referred = _by_item(variable.to_review)
        self._pairs = _by_item(variable.deciding.pairwise)
        self._all = _by_item([row for outcome in variable.methods for row in outcome.rows])
        self._curves: dict[str, Curves] = {item: own for own in variable.deciding.curves for item in own.items}
        self._options = {(own.item, own.focal): own for scale in variable.scales for own in scale.options}
        self._testlets = {item: own for own in testlets if own.narrator is narrator for item in own.items}

    def of(self, item: str) -> Panel | None:
        if item not in self._pairs:
            return None
        referred = self._referred.get(item, [])
        largest = max(
            self._pairs[item], key=lambda row: (not row.too_few, row.flagged, row.testable, relative_size(row))
        )
        rows = referred[:_MOST_COMPARISONS] or [largest]
        return Panel(
            self._narrator,
            needs_review=bool(referred),
            rows=rows,
            unspoken=len(referred[_MOST_COMPARISONS:]),
            verdicts=[own for row in rows for own in self._all[item] if own.focal == row.focal],
            curves=self._curves[item].of(item) if item in self._curves else None,
            options=self._options.get((item, rows[0].focal)),
            testlet=self._testlets.get(item),
        )


def _by_item(rows: list[Row]) -> dict[str, list[Row]]:
    by_item: dict[str, list[Row]] = {}
    for row in rows:
        by_item.setdefault(row.item, []).append(row)
    return by_item


def _testlet(anchor: str, name: str, narrator: Narrator) -> Testlet:
    referred = {row.item for row in narrator.variable.to_review if row.referred_with == name}
    items = [item for item in narrator.review.data.items if item in referred]
    return Testlet(anchor, name, narrator, items, structure_sentences(narrator, lambda factor: factor.name == name))


@dataclass(frozen=True, eq=False)
class Cards:
    review: Review
    narrators: list[Narrator]

    @cached_property
    def anchors(self) -> dict[str, str]:
        """Of the items that have a card: all or, of too many, those under review and those that differ most."""
        items = self.review.data.items
        variables = self.review.variables
        pairs = [row for variable in variables for row in variable.deciding.pairwise]
        largest = list(dict.fromkeys(row.item for row in sorted(pairs, key=relative_size, reverse=True)))
        referred = {row.item for variable in variables for row in variable.to_review}
        without = set(largest[_MOST_PANELS // len(variables) :]) - referred
        return {item: f"item-{number}" for number, item in enumerate(items, 1) if item not in without}

    @cached_property
    def short_names(self) -> dict[str, str]:
        items = self.review.data.items
        return {item: short(name, 60) for item, name in zip(items, without_shared_opening(items), strict=True)}

    @cached_property
    def testlets(self) -> list[Testlet]:
        named = dict.fromkeys(
            (row.referred_with, narrator)
            for narrator in self.narrators
            for row in narrator.variable.to_review
            if row.referred_with
        )
        return [_testlet(f"set-{number}", name, narrator) for number, (name, narrator) in enumerate(named, 1)]

    def in_order(self, first: list[str]) -> Iterator[Card]:
        """These items, and then the others."""
        variables = [_Panels(narrator, self.testlets) for narrator in self.narrators]
        items = list(dict.fromkeys([*first, *self.anchors]))
        for done, item in enumerate(items, 1):
            announce("Drawing the item cards", done, len(items))
            panels = [panel for variable in variables if (panel := variable.of(item))]
            yield Card(item, sorted(panels, key=lambda panel: not panel.needs_review))
