"""What simulated answers share besides ability: testlets, and habits of answering."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from itemlens.engines.arrays import Array
from itemlens.simulation.designs import Standard

_CHANCE = 0.25
"""Of a right answer to a binary item that is guessed."""
_SKIPPING_SLOPE = 0.8
"""The log odds of skipping fall by this for each SD of ability, and rise by it for each SD of a person's propensity."""


@dataclass(frozen=True, eq=False)
class Habits:
    """Each person's. A habit that the scenario lacks draws no random number."""

    scenario: Standard
    testlet_of: Array
    """(items,) -1 outside testlets."""
    wording: Array
    """(items,) -1 for an item that runs the other way."""
    testlet_effects: Array
    agreeing: Array
    narrowing: Array
    """What the gaps between a person's thresholds are multiplied by."""
    is_careless: Array
    is_speeded: Array
    skipping: Array

    @classmethod
    def draw(cls, scenario: Standard, rng: np.random.Generator, ability: Array, exposure: Array) -> "Habits":
        people = scenario.people
        gap = scenario.habit_gap * exposure

        def normal(sd: float) -> Array:
            return sd * (rng.normal(size=people) + gap) if sd else np.zeros(1)

        def in_class(share: float) -> Array:
            return rng.random(people) < expit(logit(share) + gap) if share else np.zeros(1, bool)

        place = np.arange(scenario.items)
        testlet_of = (
            place // scenario.testlet_size if scenario.testlet_size else place * scenario.testlets // len(place)
        )
        skipping = np.zeros(1)
        if scenario.skipping:
            skipping = expit(logit(scenario.skipping) + normal(_SKIPPING_SLOPE) - _SKIPPING_SLOPE * ability)
        return cls(
            scenario,
            np.where(testlet_of < scenario.testlets, testlet_of, -1),
            wording=np.where(np.diff(np.floor(np.arange(len(place) + 1) * scenario.reverse_worded + 1e-9)) > 0, -1, 1),
            testlet_effects=scenario.testlet_sd * rng.normal(size=(people, scenario.testlets)),
            agreeing=normal(scenario.agreeing),
            narrowing=np.exp(-normal(scenario.extremes)),
            is_careless=in_class(scenario.careless),
            is_speeded=in_class(scenario.speeded),
            skipping=skipping,
        )

    def added_logits(self, item: int) -> Array:
        """In the direction of ability. Agreeing lowers that for an item that is worded the other way."""
        added = self.wording[item] * self.agreeing
        return added + self.testlet_effects[:, self.testlet_of[item]] if self.testlet_of[item] >= 0 else added

    def as_answered(self, item: int, scores: Array, rng: np.random.Generator) -> Array:
        """Scores in the direction of ability, as the answers that were given."""
        scenario = self.scenario
        top = scenario.categories - 1 if scenario.is_ordered else 1
        answers = top - scores if self.wording[item] < 0 else scores
        guesses = self.is_careless | (self.is_speeded & (4 * item >= 3 * scenario.items))
        if not guesses.any():
            return answers
        by_chance = (
            rng.integers(top + 1, size=len(scores)) if scenario.is_ordered else rng.random(len(scores)) < _CHANCE
        )
        return np.where(guesses, by_chance, answers).astype(np.int8)

    @property
    def changes_curves(self) -> bool:
        """Whether an item's true effect is no longer that of its model alone."""
        scenario = self.scenario
        return any(
            (
                scenario.testlets,
                scenario.agreeing,
                scenario.extremes,
                scenario.careless,
                scenario.speeded,
                scenario.reverse_worded,
            )
        )
