"""The page's first screen: which items, whom they favour, and whether pass rates change."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from itemlens.analysis.decisions import INCONCLUSIVE, NOT_TESTABLE, PASS, Row
from itemlens.analysis.intervals import Interval
from itemlens.analysis.pass_rates import PassRate
from itemlens.analysis.recognition import is_note_of_scales
from itemlens.analysis.review import Review
from itemlens.errors import counted
from itemlens.report.wording import Narrator, capital, favoured, only_with_its_set, statistics
from itemlens.settings import Settings

_MOST_IN_SENTENCES = 2
_MOST_LINES = 4
_MOST_RATES = 2
"""These three keep the answers on one screen. The parts below give the rest."""


class Leaning(NamedTuple):
    """A line on whom some items favour. Without rows, the words are a whole sentence."""

    words: str
    rows: list[Row]


class Passing(NamedTuple):
    label: str
    scale: str
    rate: PassRate

    @property
    def fair(self) -> float:
        return self.rate.now + self.rate.change.estimate

    @property
    def gain(self) -> Interval:
        """What the items give the group, and so of the sign of its gain in points.

        It is the difference of the two rates as they are printed, which a reader will check.
        """
        change = self.rate.change
        gain = round(self.rate.now, 3) - round(self.fair, 3)
        if change.low is None or change.high is None:
            return Interval(gain)
        return Interval(gain, -change.high, -change.low)


def pass_rates(narrator: Narrator) -> list[Passing]:
    """Each group once for each scale. A pooled reference is other people in each comparison, so it is left out."""
    rates: dict[tuple[str, str], PassRate] = {}
    for impact in narrator.variable.impacts:
        if impact.pass_reference and not narrator.variable.groups.pooled:
            rates.setdefault((impact.reference, impact.scale), impact.pass_reference)
        if impact.pass_focal:
            rates[impact.focal, impact.scale] = impact.pass_focal
    return [Passing(label, scale, rate) for (label, scale), rate in rates.items()]


def _leaning(narrator: Narrator, row: Row) -> str:
    if row.is_omnibus:
        return "Different across the groups, with no one group standing out"
    if only_with_its_set(row):
        return "In a set, with no clear direction of their own"
    if (higher := favoured(row)) is None:
        return (
            f"Higher for {narrator.group(row.focal)} at some levels, and for {narrator.group(row.reference)} at others"
        )
    lower = row.reference if higher == row.focal else row.focal
    return (
        f"{'Higher' if narrator.is_trait else 'Easier'} for {narrator.group(higher)} than for {narrator.group(lower)}"
    )


@dataclass(frozen=True, eq=False)
class Summary:
    review: Review
    narrators: list[Narrator]

    @property
    def title(self) -> str:
        is_unnamed = self.review.title == Settings.title
        return "Differential item functioning" if is_unnamed and self.review.is_trait else self.review.title

    @property
    def note_of_scales(self) -> str | None:
        return next(filter(is_note_of_scales, self.review.data.notes), None)

    @cached_property
    def items(self) -> list[str]:
        """The page's one count of items is the length of this."""
        return list(dict.fromkeys(row.item for variable in self.review.variables for row in variable.to_review))

    @property
    def is_in_doubt(self) -> bool:
        return any(variable.deciding.cautions for variable in self.review.variables)

    @property
    def headline(self) -> str:
        total = counted(len(self.review.data.items), "item")
        is_trait = self.review.is_trait
        if self.items and is_trait:
            return f"{len(self.items):,} of {total} showed differential item functioning (DIF)."
        if self.items:
            return f"{len(self.items):,} of {total} {'needs' if len(self.items) == 1 else 'need'} review."
        if is_trait and not self.is_in_doubt and any(narrator.items_with(PASS) for narrator in self.narrators):
            return f"None of the {total} showed differential item functioning (DIF) of moderate size or more."
        # The variable that leaves most open speaks for all.
        speaker = max(
            self.narrators, key=lambda own: (bool(own.variable.deciding.cautions), bool(own.items_with(PASS)))
        )
        return speaker.headline()

    def remainder(self, narrator: Narrator) -> str:
        """With several variables, only where something is left open: each has another count of passes."""
        is_open = narrator.items_with(INCONCLUSIVE) or narrator.items_with(NOT_TESTABLE) or narrator.small_groups
        return narrator.remainder() if is_open or len(self.narrators) == 1 else ""

    def leanings(self, narrator: Narrator) -> list[Leaning]:
        rows = narrator.variable.to_review
        if sum(len(variable.to_review) for variable in self.review.variables) <= _MOST_IN_SENTENCES:
            return [Leaning(self._in_full(narrator, row), []) for row in rows]
        alike: dict[str, list[Row]] = {}
        for row in rows:
            alike.setdefault(_leaning(narrator, row), []).append(row)
        lines = sorted(map(Leaning._make, alike.items()), key=lambda line: -len(line.rows))
        if len(lines) > _MOST_LINES:
            return [*lines[: _MOST_LINES - 1], Leaning("The table of all items has the other comparisons.", [])]
        return lines

    def _in_full(self, narrator: Narrator, row: Row) -> str:
        sentence = narrator.direction(row)
        return f"{sentence.removesuffix('.')} ({statistics(row)})." if narrator.is_trait else sentence

    @cached_property
    def _passing(self) -> list[tuple[Narrator, Passing]]:
        """The largest change first."""
        rates = [(narrator, own) for narrator in self.narrators for own in pass_rates(narrator)]
        return sorted(rates, key=lambda pair: -abs(pair[1].rate.change.estimate))

    @property
    def on_passing(self) -> str:
        """The answer in a few words."""
        if self.review.cut_score is None:
            return ""
        if not self._passing:
            return "These data cannot say whether the share that reaches the cut score changes."
        if not self._passing[0][1].rate.change.estimate:
            return "No change was found."
        points = 100 * max(abs(own.gain.estimate) for _, own in self._passing)
        change = f"up to {points:.1f}" if round(points, 1) else "less than 0.1"
        lead = "The share that reaches the cut-off changes by" if self.review.is_trait else "By"
        return f"{lead} {change} percentage points."

    @property
    def consequences(self) -> list[tuple[Narrator, str]]:
        """The pass rates that change most or, with no cut score, each variable's largest difference in totals."""
        if not self._passing:
            return [(narrator, _on_the_totals(narrator)) for narrator in self.narrators]
        return [(own, own.on_passing(label, rate, scale)) for own, (label, scale, rate) in self._passing[:_MOST_RATES]]


def _on_the_totals(narrator: Narrator) -> str:
    impacts = narrator.variable.impacts
    costs = [(impact, impact.score_difference) for impact in impacts if impact.score_difference]
    if not costs:
        reason = next((impact.note for impact in impacts if impact.note), "")
        return f"The effect on scores could not be estimated. {reason}"
    impact, difference = max(costs, key=lambda cost: abs(cost[1].estimate))
    sentence = narrator.on_the_total(impact, difference)
    if len(costs) == 1:
        return sentence
    if not impact.flagged_items:
        return f"{capital(narrator.at_equal)}, no difference was found between the groups' totals."
    where = f", on {impact.scale}" if narrator.has_scales else ""
    return f"{sentence} That is the largest effect{where}."
