"""Starting values, from counts and correlations."""

import numpy as np

from itemlens.engines.arrays import Array, spread_over
from itemlens.engines.correlations import oriented_correlations
from itemlens.engines.irt.items import SLOPE
from itemlens.engines.irt.model import Model
from itemlens.engines.irt.sample import Sample
from itemlens.engines.links import graded_start


def _raw_shifts(model: Model, sample: Sample, free: Array) -> Array:
    """(contrasts, items): how far each untied item's raw logit moves with each contrast, beyond the tied items'."""
    answers, group = sample.answers, np.repeat(np.arange(model.groups), np.diff(sample.first_row))
    counts = answers.cell_sums(spread_over(group, sample.weights, model.groups)).T
    above = answers.by_item(counts * answers.category_of_cell, -1)
    logits = np.log((above + 0.5) / (answers.by_item(counts, -1) * (answers.categories - 1) - above + 0.5))
    root = np.sqrt(sample.group_weights)[:, None]
    shifts = np.linalg.lstsq(np.hstack([root, root * model.contrasts]), root * logits)[0][1:]
    typical = [np.median(own[~untied]) if not untied.all() else 0 for own, untied in zip(shifts, free, strict=True)]
    return (shifts - np.array(typical)[:, None]) * free


def starting_vector(model: Model, sample: Sample, free: Array) -> Array:
    """Slopes from item-rest correlations and thresholds from category counts, by the normal-ogive identities."""
    items, answers = model.items, sample.original
    loading = np.clip(1.4 * oriented_correlations(answers), -0.9, 0.9)
    loading = np.where(
        np.abs(loading) < 0.2, 0.2, loading
    )  # zero slopes are a saddle point, which a climb never leaves
    slope = 1.7 * loading / np.sqrt(1 - loading**2)
    local = np.zeros(items.size)
    local[items.role == SLOPE] = (slope / items.loads.sum(axis=1))[items.item_of[items.role == SLOPE]]
    for kind in items.kinds:
        counts = answers.cell_counts[kind.cells]
        intercept, gaps = graded_start(counts, np.sqrt(1 + slope[kind.items, None] ** 2 / 2.9))
        shapes = kind.parameters[:, kind.shapes]
        if kind.family == "gpcm":
            log_odds = np.log((counts + 0.5) / (counts[:, :1] + 0.5))
            intercept = log_odds[:, 1]
            local[shapes] = log_odds[:, 2:] - np.arange(2, counts.shape[1]) * intercept[:, None]
            local[kind.parameters[:, 1 : kind.terms.shape[1]]] /= np.sqrt(counts.shape[1] - 1)
        elif kind.family == "graded":
            local[shapes] = gaps
        local[kind.parameters[:, 0]] = intercept - 0.4 * (kind.family == "3pl")
    vector = model.prior_mean.copy()
    vector[model.span["items"]] += np.bincount(model.item_column, local) / np.bincount(model.item_column)
    vector[model.span["correlations"]] = 0.3
    if free.any():
        vector[model.dif_positions[:, [entries[0] for entries in model.varying_of]]] = _raw_shifts(model, sample, free)
    return vector
