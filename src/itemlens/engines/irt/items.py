"""The items of a model: which parameters each has, where they lie in a flat vector, and the curves that they give.

An item's predictor is

    z = intercept + sum over its targets of (slope x theta + spline terms) + loading x each of its nuisance factors

and each of its shapes is a constant plus any trends in its first target and in its habits. Its parameters lie in that
order, the predictor's first.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from itemlens.engines.arrays import Array, starts
from itemlens.engines.irt.curves import Curves, Kind
from itemlens.engines.irt.factors import TESTLET_WEIGHTS, Factors, Habit, with_testlet_factor
from itemlens.engines.links import Family


class Role(IntEnum):
    INTERCEPT = 0
    SLOPE = 1
    SPLINE = 2
    LOADING = 3
    """On a habit or a testlet."""
    SHAPE = 4
    GUESS = 5
    SHAPE_TREND = 6
    """In a target."""
    SHAPE_LOADING = 7
    """On a habit."""


@dataclass(frozen=True, eq=False)
class Items:
    families: tuple[Family, ...]
    categories: Array
    loads: Array
    """(items, targets) true where the item measures the target."""
    splines: int = 0
    shape_trends: int = 0
    """The terms of a graded item's first target, from its line on, with which each gap between thresholds varies.
    Without them the curves of categories are parallel, as those of partial credit items are not."""
    habits: tuple[Habit, ...] = ()
    testlets: tuple[tuple[int, ...], ...] = ()

    @property
    def targets(self) -> int:
        return self.loads.shape[1]

    @cached_property
    def factors(self) -> Factors:
        return Factors(self.targets, self.habits, self.splines)

    @cached_property
    def testlet_of(self) -> Array:
        """(items,) -1 for an item in no testlet."""
        testlet = np.full(len(self.families), -1)
        for number, members in enumerate(self.testlets):
            testlet[list(members)] = number
        return testlet

    def _layout(self, items: Array, habits: list[int]) -> tuple[Array, Array]:
        """For like items, `Kind.terms` and `Kind.argument`."""
        factors = self.factors
        first = items[0]
        targets = np.nonzero(self.loads[items])[1].reshape(len(items), -1)
        constant = np.zeros((len(items), 1), int)

        predictor = [constant, *(factors.target_term(targets, order) for order in range(1 + self.splines))]
        predictor += [constant + factors.habit_term(habit) for habit in habits]
        if self.testlet_of[first] >= 0:
            predictor.append(constant + factors.testlet_term)
        shape = [constant, *(factors.target_term(targets[:, :1], order) for order in range(self.shape_trends))]
        shape += [constant + factors.habit_term(habit) for habit in habits if self.habits[habit].kind != "shift"]

        shapes = 1 if self.families[first] == "3pl" else self.categories[first] - 2
        by_argument = [np.hstack(predictor), *[np.hstack(shape)] * shapes]
        return np.hstack(by_argument), np.repeat(np.arange(1 + shapes), [own.shape[1] for own in by_argument])

    @cached_property
    def _layouts(self) -> list[tuple[Array, list[int], Array, Array]]:
        """For each set of like items: the items, their habits, and their layout."""
        has_habit = np.zeros((len(self.families), len(self.habits)), bool)
        for number, habit in enumerate(self.habits):
            has_habit[list(habit.items), number] = True
        traits = np.column_stack([self.categories, self.loads.sum(axis=1), self.testlet_of >= 0, has_habit])
        members: dict[tuple[object, ...], list[int]] = {}
        for item, (family, own) in enumerate(zip(self.families, traits.tolist(), strict=True)):
            members.setdefault((family, *own), []).append(item)
        layouts = []
        for items in map(np.array, members.values()):
            habits = np.flatnonzero(has_habit[items[0]]).tolist()
            layouts.append((items, habits, *self._layout(items, habits)))
        return layouts

    @cached_property
    def first(self) -> Array:
        """Where each item's parameters begin, and where the last item's end."""
        counts = np.zeros(len(self.families), int)
        for items, _, _, argument in self._layouts:
            counts[items] = len(argument)
        return starts(counts)

    @property
    def size(self) -> int:
        return int(self.first[-1])

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        first_cell = starts(self.categories)
        return tuple(
            Kind(
                self.families[items[0]],
                items,
                cells=first_cell[items, None] + np.arange(self.categories[items[0]]),
                parameters=self.first[items, None] + np.arange(len(argument)),
                terms=terms,
                argument=argument,
                classes=tuple(self.factors.habit_term(h) for h in habits if self.habits[h].kind == "class"),
                in_testlet=bool(self.testlet_of[items[0]] >= 0),
            )
            for items, habits, terms, argument in self._layouts
        )

    @cached_property
    def place_of(self) -> dict[int, tuple[int, int]]:
        """Each item's kind, and its place in that kind."""
        return {
            item: (number, place)
            for number, kind in enumerate(self.kinds)
            for place, item in enumerate(kind.items.tolist())
        }

    @cached_property
    def item_of(self) -> Array:
        """(parameters,)"""
        return np.repeat(np.arange(len(self.families)), np.diff(self.first))

    @cached_property
    def term_of(self) -> Array:
        """(parameters,) the row of the basis that each multiplies."""
        terms = np.empty(self.size, int)
        for kind in self.kinds:
            terms[kind.parameters] = kind.terms
        return terms

    @cached_property
    def argument_of(self) -> Array:
        """(parameters,) 0 for the predictor's, 1 for the first shape's, and so on."""
        arguments = np.empty(self.size, int)
        for kind in self.kinds:
            arguments[kind.parameters] = kind.argument
        return arguments

    @cached_property
    def role(self) -> Array:
        """(parameters,)"""
        sort = np.searchsorted([0, self.targets, self.factors.habit_term(0) - 1], self.term_of)
        in_predictor = np.array([Role.INTERCEPT, Role.SLOPE, Role.SPLINE, Role.LOADING])[sort]
        in_shape = np.array([Role.SHAPE, Role.SHAPE_TREND, Role.SHAPE_TREND, Role.SHAPE_LOADING])[sort]
        in_shape[(np.array(self.families) == "3pl")[self.item_of]] = Role.GUESS
        return np.where(self.argument_of == 0, in_predictor, in_shape)

    def slopes(self, parameters: Array) -> Array:
        """(..., items, targets), with zeros where an item does not load."""
        slopes = np.zeros((*parameters.shape[:-1], *self.loads.shape))
        slopes[..., self.loads] = parameters[..., : self.size][..., self.role == Role.SLOPE]
        return slopes

    def testlet_loadings(self, parameters: Array) -> Array:
        """(items,) zero outside testlets."""
        return np.bincount(self.item_of, parameters * (self.term_of == self.factors.testlet_term))

    def curves(self, ability: Array) -> list[Curves]:
        """For each kind, at (points, targets) abilities x the habits' nodes x, in a testlet, its factor's nodes."""
        basis = self.factors.basis(self.factors.with_habits(ability))
        wider = with_testlet_factor(basis) if self.testlets else basis
        return [kind.at(wider if kind.in_testlet else basis) for kind in self.kinds]

    def _averaged(self, kind: Kind, values: Array, habit_shares: Array | None) -> Array:
        """Values at a kind's points, (..., points), averaged over the nuisance factors at each ability."""
        if kind.in_testlet:
            values = values.reshape(*values.shape[:-1], -1, len(TESTLET_WEIGHTS)) @ TESTLET_WEIGHTS
        if not self.habits:
            return values
        assert habit_shares is not None
        return values.reshape(*values.shape[:-1], -1, len(habit_shares)) @ habit_shares

    def probabilities(self, parameters: Array, ability: Array, habit_shares: Array | None = None) -> Array:
        """(..., cells, points). `habit_shares` are the shares of people at the habits' nodes."""
        table = np.empty((*parameters.shape[:-1], self.categories.sum(), len(ability)))
        for curves in self.curves(ability):
            chances = np.exp(curves.respond(parameters).log_p)
            table[..., curves.kind.cells, :] = self._averaged(curves.kind, chances, habit_shares)
        return table

    def predictor_information(self, parameters: Array, ability: Array, habit_shares: Array | None = None) -> Array:
        """(..., items, points): the information that an answer gives about the item's predictor."""
        information = np.empty((*parameters.shape[:-1], len(self.families), len(ability)))
        for curves in self.curves(ability):
            response = curves.respond(parameters)
            by_point = (np.exp(response.log_p) * response.by_predictor**2).sum(axis=-2)
            information[..., curves.kind.items, :] = self._averaged(curves.kind, by_point, habit_shares)
        return information

    def expected(
        self, parameters: Array, ability: Array, points: Array, habit_shares: Array | None = None
    ) -> tuple[Array, Array]:
        """Expected item scores, (..., items, points), and their derivatives, (..., item parameters, points)."""
        scores = np.empty((*parameters.shape[:-1], len(self.families), len(ability)))
        derivatives = np.empty((*parameters.shape[:-1], self.size, len(ability)))
        for curves in self.curves(ability):
            kind = curves.kind
            response = curves.respond(parameters)
            shares = np.exp(response.log_p) * points[kind.cells][..., None]
            scores[..., kind.items, :] = self._averaged(kind, shares.sum(axis=-2), habit_shares)
            by_parameter = curves.summed_scores(response, shares)
            derivatives[..., kind.parameters, :] = self._averaged(kind, by_parameter, habit_shares)
        return scores, derivatives
