"""What the items that differ have in common, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from itemlens.analysis.features import ALL_LEVELS, PER_UNIT, Bundle, FeatureEffect
from itemlens.errors import listing
from itemlens.report.wording import Narrator, capital, p_value, rough

_MOST_SENTENCES = 8


def _kind(row: FeatureEffect | Bundle) -> str:
    return f"items with {row.feature} = {row.level}"


@dataclass(frozen=True, eq=False)
class FeatureStory:
    narrator: Narrator

    @property
    def rows(self) -> Sequence[FeatureEffect]:
        return self.narrator.variable.follow_up.features

    @cached_property
    def effects(self) -> list[FeatureEffect]:
        return [row for row in self.rows if row.effect is not None]

    @cached_property
    def bundles(self) -> dict[tuple[str, str, str | None], Bundle]:
        return {(own.focal, own.feature, own.level): own for own in self.narrator.variable.follow_up.bundles}

    def is_clear(self, row: FeatureEffect | Bundle) -> bool:
        return row.q is not None and row.q < self.narrator.review.alpha

    def reference_of(self, focal: str) -> str:
        return next(row.reference for row in self.narrator.variable.deciding.pairwise if row.focal == focal)

    def _sides(self, focal: str, effect: float) -> tuple[str, str]:
        """The favoured group, and the other."""
        groups = self.narrator.group(focal), self.narrator.group(self.reference_of(focal))
        return groups if effect > 0 else groups[::-1]

    def _effect_sentence(self, row: FeatureEffect) -> str:
        assert row.effect is not None
        favoured, other = self._sides(row.focal, row.effect)
        lean = f"{'get higher scores from' if self.narrator.is_trait else 'favour'} {favoured}"
        against = f"{'than from' if self.narrator.is_trait else 'over'} {other}"
        size = f"{abs(row.effect):.2g} logits"
        if row.level == PER_UNIT:
            return f"The higher their {row.feature}, the more items {lean} {against}: by {size} for each unit."
        return f"Compared with the other items, the {row.items} {_kind(row)} {lean} {against}, by {size}."

    def _bundle_sentence(self, bundle: Bundle) -> str:
        assert bundle.points is not None
        favoured, other = self._sides(bundle.focal, bundle.points)
        return (
            f"At equal {self.narrator.measure}, the {bundle.items} {_kind(bundle)} together give {favoured} "
            f"{rough(abs(bundle.points))} points more than {other}."
        )

    def findings(self) -> list[str]:
        """The clearest first. Of a feature's two levels, one says it all."""
        clear = sorted(filter(self.is_clear, self.effects), key=lambda row: round(row.p or 0, 12))
        many = {(row.focal, row.feature) for row in self.rows if row.level == ALL_LEVELS}
        said: dict[tuple[str, str, str | None], FeatureEffect] = {}
        for row in clear:
            said.setdefault((row.focal, row.feature, row.level if (row.focal, row.feature) in many else None), row)
        sentences = [self._effect_sentence(row) for row in said.values()]
        for row in self.rows:
            if (
                row.level == ALL_LEVELS
                and self.is_clear(row)
                and not any(key[:2] == (row.focal, row.feature) for key in said)
            ):
                group = self.narrator.group(row.focal)
                sentences.append(f"For {group}, items differ by {row.feature}, though no one kind stands out.")
        if self.effects and not sentences:
            names = listing(dict.fromkeys(row.feature for row in self.effects), 12)
            sentences = [f"No feature ({names}) goes with the differences by more than items vary anyway."]
        return _at_most(sentences)

    def totals(self) -> list[str]:
        clear = sorted(filter(self.is_clear, self.bundles.values()), key=lambda own: -abs(own.points or 0))
        return _at_most([*map(self._bundle_sentence, clear)])

    def untested(self) -> list[str]:
        return _at_most([*dict.fromkeys(f"{row.feature}: {row.note}" for row in self.rows if row.note)])

    def whole_tests(self) -> list[str]:
        rows = [row for row in self.rows if row.level == ALL_LEVELS]
        return _at_most(
            [
                f"{capital(row.feature)} as a whole, for {self.narrator.name(row.focal)}: q is {p_value(row.q)}."
                for row in rows
            ]
        )


def _at_most(sentences: list[str]) -> list[str]:
    if len(sentences) <= _MOST_SENTENCES:
        return sentences
    return [*sentences[:_MOST_SENTENCES], f"The tables have {len(sentences) - _MOST_SENTENCES:,} more."]
