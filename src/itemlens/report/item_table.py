"""The table of all items, for one method and grouping variable."""

from dataclasses import dataclass
from functools import cached_property

from itemlens.analysis.decisions import INCONCLUSIVE, NOT_TESTABLE, PASS, REVIEW, Row
from itemlens.analysis.review import MethodReview
from itemlens.data.evidence import SIZES
from itemlens.report.views import relative_size
from itemlens.report.wording import Narrator, size_of

_MOST_ROWS = 4000
"""A browser sorts about this many without a pause."""
_UNITS = {
    "delta": "the usual measure of a right-or-wrong item's difficulty, on which 1 is about 10 percentage points for an "
    "item that half get right",
    "standardised difference": "the difference in item points, divided by the item's standard deviation",
    "difference in proportion": "the difference in the share of the item's points that people get",
}


@dataclass(frozen=True, eq=False)
class ItemTable:
    outcome: MethodReview
    narrator: Narrator

    @cached_property
    def rows(self) -> list[Row]:
        """Of too many, each item's most pressing row, and then the most pressing of the rest."""
        rows = list(self.outcome.rows)
        if len(rows) <= _MOST_ROWS:
            return rows
        rows.sort(key=lambda row: (row.decision != REVIEW, row.decision == PASS, -relative_size(row)))
        leading = {row.item: row for row in reversed(rows)}
        rest = [row for row in rows if row is not leading[row.item]]
        return [*reversed(leading.values()), *rest[: max(_MOST_ROWS - len(leading), 0)]]

    @property
    def unshown(self) -> int:
        return len(self.outcome.rows) - len(self.rows)

    @cached_property
    def units(self) -> dict[str, str]:
        """Each gets a column of its own, and its meaning if we have words for it."""
        return {row.effect_scale: _UNITS.get(row.effect_scale, "") for row in self.rows if row.effect_scale}

    @cached_property
    def has_p(self) -> bool:
        return any(row.q is not None for row in self.rows)

    @cached_property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(self.narrator.name(row.focal) for row in self.rows))

    @property
    def decisions(self) -> list[str]:
        present = {row.decision for row in self.rows}
        return [decision for decision in (REVIEW, INCONCLUSIVE, NOT_TESTABLE, PASS) if decision in present]

    @property
    def favourites(self) -> list[str]:
        return sorted({self.narrator.favours(row) for row in self.rows} - {""})

    def rank(self, row: Row) -> float:
        """By the size in words, and within that by the effect."""
        size = size_of(row)
        within = relative_size(row) / (1 + relative_size(row))
        return round((SIZES.index(size) + 1 if size else 0) + within, 4)
