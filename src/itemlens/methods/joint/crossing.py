"""For a crossing a*b: whether the groups' shifts go beyond the sum of a shift by a and a shift by b."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from itemlens.data.background import Background
from itemlens.data.responses import Grouping, Responses
from itemlens.engines.arrays import Array
from itemlens.engines.inference import quadratic_test
from itemlens.methods.base import Method
from itemlens.methods.joint.held_equal import Modeller, joint_fits, scales_for
from itemlens.models.store import Store


class InteractionTest(NamedTuple):
    item: str
    logits: float
    statistic: float
    df: float
    p: float


def _contrasts(grouping: Grouping, kept: Array) -> Array:
    """(contrasts, labels), orthonormal and among the `kept` labels: all that is zero if the shifts add up."""
    by_column = [np.array([own[label] for label in grouping.labels])[kept] for own in grouping.crossed.values()]
    additive = np.hstack([labels[:, None] == np.unique(labels) for labels in by_column])
    return null_space(additive.T.astype(float)).T @ np.eye(len(kept))[kept]


def interaction_tests(
    store: Store, view: Responses, background: Background, modeller: Modeller
) -> list[InteractionTest]:
    """For each item that enough of the groups answered."""
    grouping = view.grouping
    scales = scales_for(view, background, modeller, store)
    tests = []
    for scale, fit in zip(scales, joint_fits(scales, store), strict=True):
        shifts = fit.shifts(grouping.name)
        for place, item in enumerate(scale.responses.items):
            if item not in view.items:
                continue
            kept = view.answered[:, view.items.index(item)] >= Method.fewest_people
            contrasts = _contrasts(grouping, kept) if kept.any() else np.empty(0)
            if len(contrasts):
                estimate = shifts.mapped(contrasts[:, 1:])  # the reference's shift is zero
                test = [float(own[place]) for own in quadratic_test(*estimate, view.design_df)]
                logits = 4 * float(np.abs(estimate.values[place] @ contrasts).max())
                tests.append(InteractionTest(item, logits, *test))
    return tests
