"""The item response model with the flagged items untied, from which consequences and curves are read."""

import numpy as np

from itemlens.analysis.outcomes import Contrast, MethodOutcome
from itemlens.engines.arrays import Array
from itemlens.models.fitted import FittedModel
from itemlens.models.gross_dif import gross_dif


def flagged_mask(outcome: MethodOutcome, contrast: Contrast) -> Array:
    """(comparisons, items)"""
    flagged = {(row.focal, row.item) for row in outcome.pairwise if row.flagged}
    responses = contrast.responses
    focals = responses.grouping.labels[1:]
    return np.array([[(focal, item) in flagged for item in responses.items] for focal in focals], dtype=bool)


def untied_model(outcome: MethodOutcome, contrast: Contrast, also: int | None = None) -> FittedModel:
    """Items outside the user's anchors are free too, since the user did not vouch for them."""
    responses = contrast.responses
    store = contrast.store
    unvouched = ~contrast.anchors.mask if contrast.anchors.ending == "given" else store.get(gross_dif, responses)
    free = flagged_mask(outcome, contrast) | unvouched
    if also is not None:
        free[:, also] = True
    return store.converged_fit(responses, outcome.method.model(responses, store), free & responses.comparable)
