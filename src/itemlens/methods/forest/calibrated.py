"""Calibrated random-forest DIF: an item's importance for predicting the group, beyond what a fair item's would be."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from itemlens.data.blocks import Importance
from itemlens.data.evidence import Evidence, Findings
from itemlens.data.ordering import folds, item_order, person_order
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, dense, divide, standardised
from itemlens.engines.inference import critical_value
from itemlens.engines.irt.held_out import HeldOut
from itemlens.engines.irt.maximise import Fit
from itemlens.engines.splines import spline_terms
from itemlens.methods.base import Run
from itemlens.methods.forest.base import ForestMethod, evidence_with, focal_of, target_of
from itemlens.methods.forest.published import PublishedForest
from itemlens.options import option
from itemlens.parallel import child_seed, thread_map

_FOLDS = 5


def _ability_scores(responses: Responses, fit: Fit) -> tuple[Array, Array]:
    """A score for each factor, and its (items, factors) weights. A weighted sum moves exactly with each item."""
    answers = responses.answers
    slopes = fit.model.items.slopes(fit.model.common(fit.point.vector))
    # Round numbers keep ties between people, and so the trees, free of rounding error.
    steps = np.round(4 * slopes)
    typical = answers.by_item(answers.cell_counts * answers.category_of_cell) / answers.by_item(answers.cell_counts)
    centred = answers.category_of_cell - np.round(4 * typical)[answers.item_of_cell] / 4
    return answers.person_sums(centred[:, None] * steps[answers.item_of_cell]), steps


def _beyond_fair(losses: Array, chosen: Array, chances: Array, ability: Array, weights: Array) -> tuple[float, float]:
    """How much lower the loss is with people's real answers than with fair ones, and the variance of that.

    `losses` and `chances` are (people, categories): the loss had they answered so, and how likely that was.
    """
    steps = np.arange(chances.shape[1]) - (chances @ np.arange(chances.shape[1]))[:, None]
    gains = weights[:, None] * ((chances * losses).sum(axis=1, keepdims=True) - losses)
    # The item's own curve was fitted to these people; take out the part of the gain that a change in it would give.
    position = standardised(ability)
    basis = np.column_stack([np.ones(len(position)), position, spline_terms(position, 1)[..., 0]])
    normal = (basis.T * (chances * steps**2).sum(axis=1)) @ basis
    gains -= steps * (basis @ np.linalg.lstsq(normal, basis.T @ (chances * steps * gains).sum(axis=1))[0])[:, None]
    return gains[np.arange(len(gains)), chosen].sum(), (chances * gains**2).sum()


@dataclass(frozen=True, kw_only=True)
class Forest(ForestMethod):
    name = "forest"
    title = "Calibrated random-forest DIF"
    description = (
        "A random forest predicted the group from the items (after Kraus, Wild & Hilbert, 2024). Each item's held-out "
        "importance was tested against the importance that it would have if fair, given the person's other answers."
    )
    references = PublishedForest.references
    recognises_scales = True

    # Sharper trees let one unfair item stand in for another, and each then seems to add little.
    leaf: int = option(30, "The fewest people in a leaf; fewer in a small sample.", 1, 100_000)
    mtry: int = option(1, "Predictors tried at each split.", 1, 10_000)
    scores: bool = option(False, "Add an ability score for each factor to the predictors.")

    def _grown(self, responses: Responses, anchor: Array, findings: Findings, run: Run) -> Evidence:
        from itemlens.engines.forest import held_out_losses

        answers = responses.answers
        seed = run.seed_for(self.name)
        target, classify = target_of(responses)
        fit = self.fit_model(responses, ~anchor & responses.comparable, run.store).fit
        rows = person_order(responses)
        columns = item_order(responses)
        scores, steps = _ability_scores(responses, fit)
        if not self.scores:
            scores = scores[:, :0]
            steps = steps[:, :0]
        # Each fold is predicted from the next two round a circle, so of any two people at most one influences the
        # other's loss. The people's terms are then uncorrelated, which ordinary out-of-bag losses are not.
        held = held_out_losses(
            np.column_stack([answers.take(rows).as_floats()[:, columns], scores[rows]]),
            target[rows],
            folds(responses, _FOLDS, child_seed(seed, 0))[rows],
            answers.categories[columns],
            classify=classify,
            seed=child_seed(seed, 1),
            steps=steps[columns],
            folds=_FOLDS,
            trees=self.trees,
            min_leaf=min(self.leaf, max(responses.people // 30, 3)),
            mtry=min(self.mtry, answers.items),
            stage="Growing the forest",
        )
        weights = (1 / np.bincount(target))[target] if classify else np.full(len(target), 1 / target.var())
        weights /= weights.sum() if classify else len(target)
        place = np.argsort(columns)
        codes = dense(answers.codes)[rows]
        held_out = HeldOut.of(fit.point)

        def of_item(item: int) -> tuple[float, float]:
            answered = codes[:, item] > 0
            people = rows[answered]
            chances, ability = held_out.fair_chances(item)
            losses = held.loss_if[:, held.starts[place[item]] :][:, : answers.categories[item]][answered]
            measured = ability[people][:, responses.loads[item]]
            return _beyond_fair(losses, codes[answered, item] - 1, chances[people], measured, weights[people])

        excess, variance = np.array(list(thread_map(of_item, range(answers.items)))).T
        se = np.sqrt(variance)
        findings.statistic[:] = divide(excess, se)
        findings.p[:] = ndtr(-findings.statistic)
        findings.extras = {"excess_importance": excess, "excess_se": se}
        margin = critical_value() * se
        importance = Importance(
            focal=focal_of(responses),
            measure="excess importance",
            predictors=responses.items,
            kinds=("item",) * len(se),
            values=excess,
            low=excess - margin,
            high=excess + margin,
        )
        return evidence_with(findings, importance)
