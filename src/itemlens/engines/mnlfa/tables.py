"""The item response engine's curves, laid out for the kernel."""

from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, starts
from itemlens.engines.irt.curves import Curves
from itemlens.engines.irt.factors import TESTLET_WEIGHTS
from itemlens.engines.irt.likelihood import Likelihood
from itemlens.engines.links import graded_offset_slopes


class Layout(NamedTuple):
    """By item. An item has a *slab* of nodes for each node of its testlet's factor, or one outside testlets."""

    slabs: Array
    first_slab: Array
    first_row: Array
    """In the `Tables`, whose rows are an item's categories x its slabs."""
    testlet: Array
    """-1 outside testlets."""
    first_parameter: Array
    """With one more entry, at which the last item's end."""
    argument: Array
    """(item parameters,) 0 for the predictor's, 1 for the first shape's, and so on."""
    terms: Array
    """(slabs, own parameters, nodes): what each parameter multiplies. The first two are the intercept and a slope."""
    testlet_weights: Array


class Tables(NamedTuple):
    """The curves of a person whose background moves nothing. Each is (rows, nodes) or (rows, arguments, nodes)."""

    chance: Array
    at_least: Array
    at_most: Array
    scores: Array
    """The derivative of log(chance) in each argument."""
    lower: Array
    """The derivative of the logit of the threshold below the category."""
    upper: Array


def _by_slab(values: Array, nodes: int) -> Array:
    """(items, categories, own, nodes x slabs) as (items, categories x slabs, own, nodes)."""
    items, _, own, _ = values.shape
    split = values.reshape(*values.shape[:3], nodes, -1)
    return split.transpose(0, 1, 4, 2, 3).reshape(items, -1, own, nodes)


def layout_of(likelihood: Likelihood) -> Layout:
    items = likelihood.model.items
    nodes = len(likelihood.nodes)
    slabs = np.where(items.testlet_of >= 0, len(TESTLET_WEIGHTS), 1)
    first_slab = starts(slabs)
    terms = np.zeros((first_slab[-1], np.diff(items.first).max(), nodes))
    for curves in likelihood.curves:
        own = _by_slab(curves.terms[:, None], nodes)
        terms[first_slab[curves.kind.items, None] + np.arange(own.shape[1]), : own.shape[2]] = own
    first_row = starts(slabs * items.categories)
    return Layout(
        slabs, first_slab, first_row, items.testlet_of, items.first, items.argument_of, terms, TESTLET_WEIGHTS
    )


def _tables_of_kind(curves: Curves, parameters: Array) -> list[Array]:
    """The fields of `Tables`, each as (items, categories, 1 or arguments, points)."""
    response = curves.respond(parameters)
    chance = np.exp(response.log_p)[:, :, None]
    at_least = np.minimum(np.cumsum(chance[:, ::-1], axis=1)[:, ::-1], 1)
    at_most = np.minimum(np.cumsum(chance, axis=1), 1)
    at_least[:, 0] = 1
    at_most[:, -1] = 1
    scores = response.scores.transpose(0, 2, 1, 3)
    by_threshold = np.zeros((len(scores), scores.shape[1] + 1, *scores.shape[2:]))
    by_threshold[:, 1:-1, 0] = 1
    by_threshold[:, 1:-1, 1:] = graded_offset_slopes(curves.arguments(parameters)[:, 1:])
    return [chance, at_least, at_most, scores, by_threshold[:, :-1], by_threshold[:, 1:]]


def tables_at(likelihood: Likelihood, layout: Layout, parameters: Array) -> Tables:
    nodes = len(likelihood.nodes)
    rows = layout.first_row[-1]
    arguments = layout.argument.max() + 1
    tables = [np.zeros((rows, width, nodes)) for width in (1, 1, 1, arguments, arguments, arguments)]
    for curves in likelihood.curves:
        for table, values in zip(tables, _tables_of_kind(curves, parameters), strict=True):
            own = _by_slab(values, nodes)
            table[layout.first_row[curves.kind.items, None] + np.arange(own.shape[1]), : own.shape[2]] = own
    return Tables(*(table.reshape(rows, nodes) for table in tables[:3]), *tables[3:])
