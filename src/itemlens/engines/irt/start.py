"""Starting values, from counts and correlations."""

import numpy as np

from itemlens.engines.arrays import Array, spread_over
from itemlens.engines.correlations import oriented_correlations
from itemlens.engines.irt.items import Items, Role
from itemlens.engines.irt.model import Model
from itemlens.engines.irt.parameter_table import Status
from itemlens.engines.irt.sample import Sample
from itemlens.engines.links import graded_offsets, graded_start

_LOGISTIC_PER_PROBIT = 1.7
_LOADING_PER_CORRELATION = 1.4
"""An item-rest correlation understates the loading, since both are coarse and noisy."""
_LEAST_LOADING = 0.2
"""Zero slopes are a saddle point, which the optimiser would never leave."""


def _raw_shifts(model: Model, sample: Sample, free: Array) -> Array:
    """(contrasts, items): how far each free item's raw logit moves with each contrast, beyond the anchors'."""
    answers = sample.answers
    group = np.repeat(np.arange(model.groups), np.diff(sample.first_row))
    counts = answers.cell_sums(spread_over(group, sample.weights, model.groups)).T
    above = answers.by_item(counts * answers.category_of_cell, -1)
    below = answers.by_item(counts, -1) * (answers.categories - 1) - above
    logits = np.log((above + 0.5) / (below + 0.5))
    root = np.sqrt(sample.group_weights)[:, None]
    shifts = np.linalg.lstsq(np.hstack([root, root * model.contrasts]), root * logits)[0][1:]
    typical = [np.median(own[~freed]) if not freed.all() else 0 for own, freed in zip(shifts, free, strict=True)]
    return (shifts - np.array(typical)[:, None]) * free


def _item_parameters(items: Items, sample: Sample) -> Array:
    """By the normal-ogive identities: slope = 1.7 loading / sqrt(1 - loading^2), and a threshold's logit is its
    marginal logit x sqrt(1 + (slope / 1.7)^2). Other parameters are zero."""
    answers = sample.original
    loading = np.clip(_LOADING_PER_CORRELATION * oriented_correlations(answers), -0.9, 0.9)
    loading[np.abs(loading) < _LEAST_LOADING] = _LEAST_LOADING
    slope = _LOGISTIC_PER_PROBIT * loading / np.sqrt(1 - loading**2)
    stretch = np.sqrt(1 + (slope / _LOGISTIC_PER_PROBIT) ** 2)
    is_partial_credit = np.array(items.families) == "gpcm"
    by_target = slope / items.loads.sum(axis=1) / np.where(is_partial_credit, np.sqrt(items.categories - 1), 1)

    parameters = np.where(items.role == Role.SLOPE, by_target[items.item_of], 0.0)
    for kind in items.kinds:
        counts = answers.cell_counts[kind.cells]
        first_logit, shapes = graded_start(counts, stretch[kind.items, None])
        if kind.family == "graded":
            intercept = first_logit - graded_offsets(shapes)[:, 0]
        elif kind.family == "gpcm":
            log_odds = np.log((counts + 0.5) / (counts[:, :1] + 0.5))
            intercept = log_odds[:, 1]
            shapes = log_odds[:, 2:] - np.arange(2, counts.shape[1]) * intercept[:, None]
        else:
            intercept = first_logit - 0.4  # guessing accounts for some right answers
            shapes = np.zeros((len(counts), 1))
        parameters[kind.parameters[:, 0]] = intercept
        parameters[kind.parameters[:, kind.shapes]] = shapes
    return parameters


def starting_vector(model: Model, sample: Sample, free: Array) -> Array:
    table = model.table
    suggested = np.zeros(model.local_size)
    suggested[: model.items.size] = _item_parameters(model.items, sample)
    vector = table.prior_mean.copy()
    for block in table.blocks:
        if block.start is not None:
            vector[table.span[block.name]] = block.column(block.start)
        elif block.design is None and block.status in (Status.FREE, Status.SHARED):
            sums = np.bincount(block.owners, suggested[block.local])
            vector[table.span[block.name]] += sums / np.bincount(block.owners)
    if free.any():
        intercepts = [entries[0] for entries in model.varying_of]
        vector[model.dif_positions[:, intercepts]] = _raw_shifts(model, sample, free)
    return vector
