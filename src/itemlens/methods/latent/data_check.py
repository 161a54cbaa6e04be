"""Hold a model against the raw answers, and fall back on a simpler one where it contradicts them.

With no model, in units of each item's SD and with a loading its correlation with the rest within groups,

    impact = the anchors' raw gaps, regressed on their loadings
    DIF_j = raw gap_j - loading_j x the other anchors' impact

These are rough, since curves are not lines. But a model that is far from them has gone astray.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from itemlens.data.evidence import Findings
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.correlations import oriented_correlations
from itemlens.errors import FitError
from itemlens.methods.latent.item_test import item_findings
from itemlens.models.consensus import tested_effects
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.gap import ability_gap
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.tuning import TUNING

_CLEAR_ERRORS = 3
Found = TypeVar("Found")


class _Raw(NamedTuple):
    """By item."""

    gaps: Array
    sd: Array
    se: Array


def _loadings(responses: Responses) -> Array:
    """The pooled correlations r, less their part between groups. The total's SD solves s^2 = items + s x sum of |r|."""
    answers = responses.answers
    pooled = oriented_correlations(answers)
    mean, variance = answers.moments(answers.cell_counts)
    by_group = divide(answers.moments(responses.group_counts)[0] - mean, np.sqrt(variance)) * (responses.answered > 0)
    total_sd = (np.abs(pooled).sum() + np.sqrt(np.abs(pooled).sum() ** 2 + 4 * answers.items)) / 2
    totals = by_group @ np.sign(pooled) / total_sd
    shares = responses.grouping.sizes / responses.people
    within = np.maximum(1 - shares @ by_group**2, 0.05) * max(1 - shares @ totals**2, 0.05)
    return (pooled - (shares * totals) @ by_group) / np.sqrt(within)


def _raw(fitted: FittedModel, pair: list[int]) -> _Raw:
    responses = fitted.responses
    mixing = fitted.mixing[pair] / np.maximum(fitted.fit.sample.group_weights, 1e-9)
    counts = mixing @ fitted.fit.point.counts[:, : len(responses.answers.points)].sum(axis=-1)
    mean, variance = responses.answers.moments(counts)
    sd = np.sqrt(variance.mean(axis=0))
    people = responses.answered[pair] * responses.effective_shares[pair, None]
    return _Raw(divide(mean[1] - mean[0], sd), sd, np.sqrt(divide(1, people, 1.0).sum(axis=0)))


def _through_habits(fitted: FittedModel, reference: int, focal: int) -> Array:
    """(items,) what the focal group gains in points, at equal ability, through its habits."""
    items = fitted.fit.model.items
    if not items.habits:
        return np.zeros(len(items.families))
    shares = fitted.mixing @ fitted.fit.by_ability(fitted.fit.point.densities).sum(axis=1)
    change = shares[focal] - shares[reference]
    scores = items.expected(fitted.parameters[reference], fitted.fit.nodes, fitted.responses.answers.points, change)[0]
    return scores @ fitted.densities[focal]


def _beyond_roughness(modelled: Array | float, observed: Array, size: Array, se: Array) -> Array:
    return np.abs(modelled - observed) - TUNING.roughness * size - _CLEAR_ERRORS * se > TUNING.most_contradiction


def _contradiction(effects: Effects, comparison: int, findings: Findings, loadings: Array) -> str | None:
    """What the model has wrong, if anything."""
    fitted = effects.fitted
    responses = fitted.responses
    reference, focal = effects.pair(comparison)
    raw = _raw(fitted, [reference, focal])
    is_known = effects.comparable[comparison] & (raw.sd > 0)
    pulls = loadings * (is_known & (effects.tied_share(comparison) == 1))
    if not pulls.any():
        return None
    # The model's ability may run either way; so may the items.
    impact = pulls @ raw.gaps / (pulls @ loadings) * np.sign(pulls @ effects.slopes(comparison))
    impact_se = np.sqrt((pulls**2 @ raw.se**2 / (pulls @ loadings) ** 2) + (raw.se[is_known] ** 2).min())
    if _beyond_roughness(ability_gap(fitted, focal, reference)[0], impact, np.abs(impact), impact_se):
        return "the groups' gap"

    gaps = raw.gaps - divide(_through_habits(fitted, reference, focal), raw.sd)
    by_others = loadings * divide(pulls @ gaps - pulls * gaps, pulls @ loadings - pulls * loadings)
    observed = gaps - by_others
    is_wrong = _beyond_roughness(
        divide(findings.points, raw.sd), observed, np.abs(by_others) + np.abs(observed), raw.se
    )
    return responses.items[(is_wrong & is_known).argmax()] if (is_wrong & is_known).any() else None


def central_group(responses: Responses) -> int:
    """Of the groups that are not far smaller than the rest, the one whose raw scores are nearest to everyone's."""
    answers = responses.answers
    mean, variance = answers.moments(answers.cell_counts)
    apart = divide(answers.moments(responses.group_counts)[0] - mean, np.sqrt(variance)) * responses.answered
    answered = responses.answered.sum(axis=1)
    distance = np.abs(divide(apart @ np.sign(oriented_correlations(answers)), answered))
    return int(np.where(answered >= np.median(answered) / 2, distance, np.inf).argmin())


def check(store: Store, effects: Effects) -> None:
    """Only a single scale has one total to check by. Among many comparisons a few stray by chance, while a model that
    has gone astray is wrong in most."""
    responses = effects.responses
    if len(responses.factors) > 1:
        return
    loadings = store.get(_loadings, responses)
    comparisons = store.get(item_findings, effects)
    wrong = [own for k, findings in enumerate(comparisons) if (own := _contradiction(effects, k, findings, loadings))]
    if 2 * len(wrong) >= len(comparisons):
        raise FitError(f"The item response model contradicts the raw answers about {wrong[0]}.")


def _ever_simpler(spec: ModelSpec) -> list[ModelSpec]:
    """With every habit held equal in the groups; with only the testlets; with no spline terms; with nothing."""
    held_equal = tuple(replace(nuisance, may_differ=False) for nuisance in spec.nuisances)
    testlets = tuple(nuisance for nuisance in spec.nuisances if nuisance.kind == "testlet")
    ladder = {(spec.kind, spec.nuisances): spec}
    for kind, nuisances in ((spec.kind, held_equal), (spec.kind, testlets), ("plain", testlets), ("plain", ())):
        ladder.setdefault((kind, nuisances), replace(spec, kind=kind, nuisances=nuisances, builds_on=None))
    return list(ladder.values())


def first_sound(spec: ModelSpec, attempt: Callable[[ModelSpec], Found]) -> Found:
    """What `attempt` gives for the first of ever simpler models for which it raises no FitError."""
    failures = []
    for simpler in _ever_simpler(spec):
        try:
            return attempt(simpler)
        except FitError as error:
            failures.append(error)
    raise failures[0]


def sound_model(store: Store, responses: Responses, spec: ModelSpec, free: Array) -> FittedModel:
    """One that converges and agrees with the raw answers. One that fails in a search's first round is not retried."""
    first_free = store.first_free(responses, spec)
    if spec.nuisances and (free != first_free).any():
        with suppress(FitError):
            spec = store.get(sound_model, store, responses, spec, first_free).spec

    def attempt(simpler: ModelSpec) -> FittedModel:
        fitted = store.converged_fit(responses, simpler, free)
        check(store, store.get(tested_effects, fitted))
        return fitted

    return first_sound(spec, attempt)
