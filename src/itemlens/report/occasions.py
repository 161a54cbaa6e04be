"""What is said about change over occasions."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from itemlens.analysis.intervals import Interval
from itemlens.analysis.occasions import Change, OccasionsReview, ShiftByGroup
from itemlens.analysis.review import Review
from itemlens.errors import counted, listing
from itemlens.report.tables import frame
from itemlens.report.wording import Narrator, signed, span

_MOST_SENTENCES = 6
_MOST_ROWS = 500


def _with_limits(interval: Interval) -> str:
    return f"{signed(interval.estimate)} SDs ({span(interval.low, interval.high)})"


@dataclass(frozen=True, eq=False)
class OccasionsNarrator:
    review: Review

    @property
    def occasions(self) -> OccasionsReview:
        assert self.review.occasions is not None
        return self.review.occasions

    @cached_property
    def _narrators(self) -> dict[str, Narrator]:
        return {variable.name: Narrator(self.review, variable) for variable in self.review.variables}

    @property
    def _time(self) -> Narrator:
        return self._narrators[self.occasions.variable]

    def who(self, change: Change) -> str:
        if change.variable is None:
            return "everyone"
        name = self._narrators[change.variable].name
        return name(change.group) if change.less is None else f"{name(change.group)} less {name(change.less)}"

    def _sentence(self, change: Change) -> str:
        period = f"From {self._time.name(self.occasions.first)} to {self._time.name(change.occasion)}"
        what = f"the mean of {change.scale}" if self._time.has_scales else f"the mean {self._time.measure}"
        claim = f"{period}, {what} changed by {_with_limits(change.without_shifted)}"
        if change.variable and change.less:
            group = self._narrators[change.variable].group
            claim = (
                f"{period}, the change in {what} in {group(change.group)}, less that in {group(change.less)}, was "
                f"{_with_limits(change.without_shifted)}"
            )
        if not change.shifted:
            return f"{claim}."
        return (
            f"{claim}, allowing for a shift in {listing(change.shifted, 4)}. "
            f"Without that allowance it is {signed(change.with_shifted.estimate)}."
        )

    def _on_shifts(self, variable: str, shifts: list[ShiftByGroup]) -> str:
        if not (differing := [own for own in shifts if own.flagged]):
            return f"No item was found to shift differently by {variable}."
        largest = max(differing, key=lambda own: abs(own.difference))
        group = self._narrators[variable].group
        return (
            f"The shift differs by {variable} for {listing(dict.fromkeys(own.item for own in differing))}. "
            f"By {self._time.name(largest.occasion)}, {largest.item} moved {signed(largest.shift_focal)} logits in "
            f"{group(largest.focal)} and {signed(largest.shift_reference)} in {group(largest.reference)}."
        )

    def headline(self) -> str:
        """Of the first scale, at the last occasion."""
        overall = [own for own in self.occasions.changes if own.variable is None]
        if not overall:
            return "The change could not be estimated."
        return self._sentence([own for own in overall if own.scale == overall[0].scale][-1])

    def sentences(self) -> list[str]:
        occasions = self.occasions
        latest = {
            (own.scale, own.variable, own.group): own for own in occasions.changes if own.less or not own.variable
        }
        sentences = [own for own in map(self._sentence, latest.values()) if own != self.headline()][:_MOST_SENTENCES]
        by_variable: dict[str, list[ShiftByGroup]] = {}
        for shift in occasions.shifts:
            by_variable.setdefault(shift.variable, []).append(shift)
        sentences += [self._on_shifts(*own) for own in by_variable.items()]
        people = self.review.data.people
        if occasions.changes and 0 < occasions.people_at_all < people:
            sentences.append(
                f"{occasions.people_at_all:,} of {counted(people, 'person', 'people')} answered on every occasion. "
                "The change allows for the rest, by what they scored when they came."
            )
        return [*sentences, *occasions.notes]

    def shifts_table(self) -> pl.DataFrame:
        return frame(self.occasions.tables()["shift_by_group"]).sort("p").head(_MOST_ROWS)
