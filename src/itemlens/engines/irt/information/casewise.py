"""Each row's score: by Fisher's identity, the posterior mean of its complete-data score."""

from collections.abc import Iterator

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.likelihood import EStep
from itemlens.engines.irt.posterior import Posterior
from itemlens.parallel import thread_map

_BLOCK_ROWS = 2048


def cell_scores(point: EStep, group: int, rows: slice, posterior: Posterior) -> Iterator[tuple[int, int, Array, Array]]:
    """For each cell: its item's kind and place in that kind, the rows that chose it, and their scores for the item."""
    items = point.likelihood.model.items
    answers = point.likelihood.sample.answers
    nodes = len(point.likelihood.nodes)
    testlet = -1
    chances = posterior.chances
    by_testlet = sorted(
        answers.take(rows).rows_by_cell(), key=lambda own: items.testlet_of[answers.item_of_cell[own[0]]]
    )
    for cell, chose in by_testlet:
        item = answers.item_of_cell[cell]
        if items.testlet_of[item] != testlet:
            testlet = items.testlet_of[item]
            chances = posterior.at_points(testlet)
        kind, place = items.place_of[item]
        derivatives = point.derivatives[kind][group, place, answers.category_of_cell[cell]]
        per_node = len(derivatives) // nodes
        near = slice(posterior.near.start * per_node, posterior.near.stop * per_node)
        yield kind, place, chose, chances[chose] @ derivatives[near]


def density_scores(point: EStep, group: int, rows: slice, posterior: Posterior) -> Array:
    """(rows, the density's parameters): each term's posterior mean less its prior mean."""
    likelihood = point.likelihood
    terms = np.hstack([likelihood.density_terms.T, likelihood.abilities])
    prior = point.prior(group, likelihood.sample.density_rows(rows)[0])[0]
    excess = posterior.chances @ terms[posterior.near] - prior @ terms
    by_term, by_ability = np.split(excess, [len(likelihood.density_terms)], axis=1)
    tilts = likelihood.sample.covariates[rows, :, None] * by_ability[:, None]
    return np.hstack([by_term, tilts.reshape(len(excess), -1)])


def _dense_scores(point: EStep, group: int, rows: slice) -> Array:
    """(rows, local parameters)"""
    model = point.likelihood.model
    posterior = point.block_posterior(group, rows)
    scores = np.zeros((rows.stop - rows.start, model.local_size))
    for kind, place, chose, own in cell_scores(point, group, rows, posterior):
        first = model.items.kinds[kind].parameters[place, 0]
        scores[chose, first : first + own.shape[1]] = own
    scores[:, model.items.size :] = density_scores(point, group, rows, posterior)
    return scores


def scores_by_block(point: EStep) -> Iterator[tuple[int, slice, Array]]:
    """Blocks of one group's rows, with their (rows, local parameters) scores."""
    assert point.derivatives  # built once, before the threads need them
    blocks = point.likelihood.sample.blocks(_BLOCK_ROWS)
    return thread_map(lambda block: (*block, _dense_scores(point, *block)), blocks, "Measuring the model's precision")
