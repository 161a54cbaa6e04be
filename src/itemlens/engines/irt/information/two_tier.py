"""The posterior mean and variance of the complete-data score, in a model with testlets.

At a node of the grid, a person's testlets are independent. So with G the score averaged over the testlets' factors,

    Var(score | answers) = Var over nodes of G  +  sum over testlets of the mean over nodes of Var(its score | node)
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.factors import TESTLET_WEIGHTS
from itemlens.engines.irt.likelihood import EStep
from itemlens.engines.irt.posterior import Posterior, TestletLikelihood

_NEGLIGIBLE = 1e-5
"""A node with less of a person's posterior is left out for them."""


@dataclass(frozen=True, eq=False)
class TestletDerivatives:
    """The derivative of each of a testlet's log probabilities in each of its parameters, in one group."""

    parameters: Array
    """Their local positions."""
    by_item: list[Array]
    """(categories, nodes, testlet nodes, own parameters) each."""

    @classmethod
    def of(cls, point: EStep, group: int, members: tuple[int, ...]) -> "TestletDerivatives":
        items = point.likelihood.model.items
        places = [items.place_of[item] for item in sorted(members)]
        by_item = [point.derivatives[kind][group, place] for kind, place in places]
        parameters = np.concatenate([items.kinds[kind].parameters[place] for kind, place in places])
        return cls(parameters, [own.reshape(len(own), -1, len(TESTLET_WEIGHTS), own.shape[-1]) for own in by_item])

    def at(self, node: int) -> Array:
        """(cells, testlet nodes, parameters)"""
        cells = sum(map(len, self.by_item))
        table = np.zeros((cells, len(TESTLET_WEIGHTS), len(self.parameters)))
        cell = parameter = 0
        for own in self.by_item:
            table[cell : cell + len(own), :, parameter : parameter + own.shape[-1]] = own[:, node]
            cell += len(own)
            parameter += own.shape[-1]
        return table


def likely_nodes(posterior: Posterior) -> Iterator[tuple[int, Array, Array]]:
    """Each node of the block, with the rows that can be there and their posterior chance of it."""
    chances = np.where(posterior.chances > _NEGLIGIBLE, posterior.chances, 0)
    chances /= chances.sum(axis=1, keepdims=True)
    for node, column in enumerate(np.ascontiguousarray(chances.T)):
        if len(rows := np.flatnonzero(column)):
            yield node, rows, column[rows]


def testlet_moments(
    testlet: TestletLikelihood, derivatives: Array, node: int, rows: Array, people: Array
) -> tuple[Array, Array]:
    """At one node: the rows' mean scores over the testlet's factor, (rows, parameters), and the scores' variance over
    it, summed over the rows' `people`. `derivatives` are `TestletDerivatives.at` the node."""
    patterns, pattern_of = np.unique(testlet.patterns.of_row[rows], return_inverse=True)
    marks = testlet.patterns.marks[patterns, :-1]
    scores = (marks @ derivatives.reshape(len(derivatives), -1)).reshape(len(patterns), *derivatives.shape[1:])
    chances = testlet.given_node(patterns, node)
    means = chances[:, None] @ scores
    scores -= means
    scores *= np.sqrt(chances * np.bincount(pattern_of, people)[:, None])[..., None]
    flat = scores.reshape(-1, scores.shape[-1])
    return means[pattern_of, 0], flat.T @ flat
