"""All items' shifts in one comparison, with their joint covariance, and the total DIF of any bundle of them."""

from dataclasses import dataclass

import numpy as np

from itemlens.analysis.scales import ScaleView, exposure_of
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.engines.irt.information.one_step import Estimate, OneStep
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.gross_dif import gross_dif
from itemlens.models.spec import FEWEST_ITEMS, FLEXIBLE


def model_of(view: ScaleView) -> FittedModel:
    """The deciding method's or, if that matches on a score, one with the flagged items free. May raise FitError."""
    if view.fitted:
        return view.fitted
    responses = view.store.get(Responses.without_ability, view.responses)
    unfair = view.sizeable | (view.flagged & ~view.anchor)
    leaves_enough = (responses.comparable & ~unfair).sum(axis=1, keepdims=True) >= FEWEST_ITEMS
    free = (unfair & leaves_enough) | view.store.get(gross_dif, responses)
    return view.store.converged_fit(responses, FLEXIBLE, free & responses.comparable)


@dataclass(frozen=True, eq=False)
class Shifts:
    """Of the items of one scale that can be compared. All are freed at once, so a true gap of g could as well be a
    shift of slope x g in each: the covariance is all but boundless in that direction."""

    items: list[str]
    estimate: Estimate
    """Each item's shift in logits, and then any further DIF parameters of the items that the model has free."""
    owner: Array
    """Each parameter's item."""
    points: Array
    """What a unit of each parameter adds to the focal group's total, in the user's points."""
    slopes: Array
    """(items, factors)"""
    is_anchor: Array

    @classmethod
    def of(cls, view: ScaleView, comparison: int) -> "Shifts":
        fitted = model_of(view)
        responses = fitted.responses
        model = fitted.fit.model
        effects = Effects.of(fitted)
        items = np.flatnonzero(responses.comparable[comparison])
        is_free = fitted.fit.free[comparison]
        further = [model.varying_of[item][1:] for item in items if is_free[item]]
        entries = np.concatenate([[model.varying_of[item][0] for item in items], *further])
        (estimate,) = OneStep(fitted.covariance, guarded=False).estimates([model.dif_positions[comparison, entries]])

        parameters = model.varying[entries]
        item_of = model.items.item_of[parameters]
        midway = effects.both_parameters(comparison).mean(axis=0)
        derivatives = fitted.expected_scores(midway, fitted.fit.nodes)[1][parameters]
        points = responses.point * exposure_of(responses)[item_of] * (derivatives @ effects.focal_weights(comparison))
        slopes = responses.loads * effects.slopes(comparison)[:, None]
        names = [responses.items[item] for item in items]
        return cls(names, estimate, np.searchsorted(items, item_of), points, slopes[items], ~is_free[items])

    def bundle(self, members: Array) -> Estimate | None:
        """The members' total in points, given that the anchors outside them have no DIF. None without such anchors.

        With b the members' parameters and a those anchors' shifts:  total = points' (b - V_ba V_aa^-1 a)
        """
        anchors = np.flatnonzero(self.is_anchor & ~members)
        if (self.slopes[members].any(axis=0) & ~self.slopes[anchors].any(axis=0)).any():
            return None
        row = self.points * members[self.owner]
        covariance = self.estimate.covariance
        row[anchors] = -np.linalg.solve(covariance[np.ix_(anchors, anchors)], covariance[anchors] @ row)
        return self.estimate.mapped(row[None])
