"""Sentences on where to look first, on each item in each group, and on distractors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from itemlens.analysis.chances import Chance
from itemlens.analysis.decisions import INCONCLUSIVE, REVIEW
from itemlens.analysis.follow_up import FollowUp
from itemlens.analysis.item_statistics import ItemStatistic
from itemlens.analysis.options import Option
from itemlens.errors import counted, listing
from itemlens.report.wording import Narrator, capital

_MOST_GROUPS = 6
_MOST_ROWS = 1000
_MOST_DISTRACTORS = 15


def percent(share: float) -> str:
    """Never certain either way."""
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"


@dataclass(frozen=True, eq=False)
class ItemAnalysis:
    narrator: Narrator

    @property
    def tables(self) -> FollowUp:
        return self.narrator.variable.follow_up

    @property
    def is_pair(self) -> bool:
        return len(self.narrator.variable.groups.labels) == 2

    def named(self, row: Chance | Option) -> str:
        return row.item if self.is_pair else f"{row.item} ({self.narrator.name(row.focal)})"

    @cached_property
    def undecided(self) -> list[Chance]:
        """The inconclusive comparisons, the likeliest first."""
        referred = {row.item for row in self.tables.chances if row.decision == REVIEW}
        return [row for row in self.tables.chances if row.decision == INCONCLUSIVE and row.item not in referred]

    def where_to_look(self) -> str:
        items = counted(len({row.item for row in self.undecided}), "item")
        first = listing(f"{self.named(row)}, {percent(row.chance)}" for row in self.undecided[:1])
        then = "; ".join(f"{self.named(row)}, {percent(row.chance)}" for row in self.undecided[1:3])
        lead = (
            f"The data cannot decide on {items}. The best chance of a moderate or large difference is that of {first}."
        )
        return f"{lead} Next: {then}." if then else lead

    @cached_property
    def statistics(self) -> list[ItemStatistic]:
        """Item by item."""
        place = {item: position for position, item in enumerate(self.narrator.review.data.items)}
        return sorted(
            (row for row in self.tables.item_statistics if row.mean is not None), key=lambda row: place[row.item]
        )

    @property
    def shown_statistics(self) -> Sequence[ItemStatistic]:
        return self.statistics[:_MOST_ROWS]

    def reliabilities(self) -> list[str]:
        by_scale: dict[str, dict[str, float]] = {}
        for row in self.tables.item_statistics:
            if row.reliability is not None:
                by_scale.setdefault(row.scale, {})[self.narrator.name(row.group)] = row.reliability
        sentences = []
        for scale, alphas in by_scale.items():
            if len(alphas) > _MOST_GROUPS:
                ends = min(alphas, key=alphas.__getitem__), max(alphas, key=alphas.__getitem__)
                values = "from " + " to ".join(f"{alphas[group]:.2f} for {group}" for group in ends)
            else:
                values = listing(f"{alpha:.2f} for {group}" for group, alpha in alphas.items())
            of_scale = f" of {scale}" if self.narrator.has_scales else ""
            sentences.append(f"The reliability{of_scale} (alpha) is {values}.")
        return sentences

    @property
    def has_distractors(self) -> bool:
        return any(row.q is not None for row in self.tables.options)

    @cached_property
    def _drawing(self) -> list[Option]:
        alpha = self.narrator.review.alpha
        clear = [row for row in self.tables.options if row.q is not None and row.q < alpha]
        return sorted(clear, key=lambda row: -abs(row.share_focal - row.share_reference))

    @property
    def drawing(self) -> list[Option]:
        return self._drawing[:_MOST_DISTRACTORS]

    def drawn_group(self, row: Option) -> str:
        reference = next(own.reference for own in self.narrator.variable.deciding.pairwise if own.focal == row.focal)
        return self.narrator.name(row.focal if (row.effect or 0) > 0 else reference)

    def on_distractors(self) -> str:
        among = f"among people of equal {self.narrator.measure} who answer wrongly"
        if not self._drawing:
            return f"{capital(among)}, no wrong option clearly draws one group more than another."
        items = dict.fromkeys(row.item for row in self._drawing)
        return (
            f"{capital(among)}, the groups choose different options on {counted(len(items), 'item')}: {listing(items)}."
        )
