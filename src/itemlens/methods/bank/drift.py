"""Drift: whether an item's parameters are still the bank's, and which items still set its scale."""

import numpy as np
from scipy.special import logit

from itemlens.data.evidence import DELTA, DELTA_PER_LOGIT, Findings
from itemlens.data.responses import Responses
from itemlens.engines.anchor_selection import select_anchors
from itemlens.engines.arrays import Array
from itemlens.engines.inference import adjust_p_values, quadratic_test
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.methods.latent.item_test import with_combined_test
from itemlens.models.bank import BankFit, bank_of, first_look, fit_on_bank
from itemlens.models.effects import uniform_rows
from itemlens.models.patterns import shape_of, varies
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.tuning import TUNING

ON_BANK = ModelSpec("plain", covariates="curved")
DESCRIPTION = (
    "Drift from the item bank was tested by a score test for each item, with the stable items held at the bank's "
    "parameters and the distribution of ability estimated. The errors of the linking constants were jackknifed over "
    "items."
)


def _with_the_banks_error(fitted: BankFit, items: Array) -> Estimate:
    """The drift of like items. One that was calibrated on m people and is now answered by n has about (1 + n / m)
    times the variance that it would have if the bank were exact."""
    responses = fitted.responses
    answers = responses.answers
    drift = Estimate.stacked([fitted.drift_estimates[item] for item in items.tolist()])
    calibrated_on = np.array([bank_of(responses).items[responses.items[item]].people for item in items])
    seen = fitted.fit.sample.weights.sum() / responses.people
    added = (seen * answers.by_item(answers.cell_counts)[items] / calibrated_on)[:, None, None] * drift.covariance
    design = None if drift.design_covariance is None else drift.design_covariance + added
    return Estimate(drift.values, drift.covariance + added, design)


def _set_patterns(findings: Findings, fitted: BankFit, now: Array) -> None:
    """From the change in the log odds of passing each threshold, where those who answered the item stand."""
    fit = fitted.fit
    items = fit.model.items
    answers = fitted.responses.answers
    both = np.array([fitted.known, now])
    chances = answers.padded(np.swapaxes(items.probabilities(both, fit.nodes), 1, 2))
    below = np.clip(np.cumsum(chances, axis=-1)[..., :-1], 1e-12, 1 - 1e-12)  # both, nodes, items, thresholds
    people = np.maximum(answers.by_item(fit.point.counts[:, : len(answers.points)].sum(axis=0)), 0)
    midway = below.mean(axis=0)
    weights = people.T[..., None] * midway * (1 - midway)
    apart = DELTA_PER_LOGIT * (logit(below[0]) - logit(below[1]))
    by_item = [np.swapaxes(values, 0, 1).reshape(answers.items, -1) for values in (apart, weights)]
    is_varying = varies(findings.uniform.p, findings.non_uniform.p)
    findings.pattern[:], findings.unsigned[:] = shape_of(by_item[0], by_item[1], is_varying)


def drift_findings(fitted: BankFit) -> Findings:
    """The default's test, of the change from the bank. A positive effect is easier now. A one-parameter bank says
    nothing of an item's own slope, so only its difficulty is tested."""
    responses = fitted.responses
    model = fitted.fit.model
    findings = Findings.blank(len(responses.items))
    now = fitted.known.copy()
    for kind in model.items.kinds:
        items = np.array([item for item in kind.items.tolist() if item in fitted.drift_estimates], int)
        if not len(items):
            continue
        drift = _with_the_banks_error(fitted, items)
        positions = model.varying[np.array([model.varying_of[item] for item in items])]
        now[positions] += drift.values
        shift = drift.mapped(uniform_rows(drift.covariance))
        findings.shift[items] = shift.values[:, 0]
        findings.shift_se[items] = shift.se[:, 0]
        tests = [(findings.uniform, shift)]
        if not bank_of(responses).has_common_slope:
            tests += [(findings.non_uniform, drift.part(slice(1, None))), (findings.overall, drift)]
        for test, tested in tests:
            test.statistic[items], test.df[items], test.p[items] = quadratic_test(*tested, responses.design_df)
    effect = DELTA_PER_LOGIT * findings.shift
    findings.set_effect(effect, DELTA_PER_LOGIT * findings.shift_se, DELTA, responses.design_df)
    _set_patterns(findings, fitted, now)
    if bank_of(responses).has_common_slope:
        findings.set_test(findings.uniform)
        return findings
    return with_combined_test(findings)


def drifted_items(fitted: BankFit, findings: Findings) -> Array:
    """(items,) those of the bank that do not agree with the rest on one scale. At least half of them always do."""
    is_tested = np.isfinite(findings.p)
    fewest = max(-(-is_tested.sum() // 2), 2)
    is_bent = findings.unsigned - np.abs(findings.effect) > TUNING.tolerated_non_uniform * DELTA.moderate
    is_bent &= adjust_p_values(findings.non_uniform.p, "bh") < TUNING.anchor_non_uniform_level
    worst_first = np.argsort(-np.nan_to_num(findings.non_uniform.statistic), kind="stable")
    own = is_tested.copy()
    own[worst_first[is_bent[worst_first]][: max(own.sum() - fewest, 0)]] = False
    drifted = is_tested.copy()
    if own.any():
        slopes = fitted.fit.model.items.slopes(fitted.known)[own, 0]
        found = select_anchors(findings.shift[own], findings.shift_se[own], slopes, fitted.is_fixed[own], fewest)
        drifted[own] = ~found.anchor
    return drifted


def fit_for_drift(store: Store, alone: Responses, given: Array | None, most_rounds: int) -> BankFit:
    """For one group. Free the items that drifted, and fit again until the set repeats; or hold only those `given`."""
    free = np.zeros((0, len(alone.items)), bool)
    history = [np.zeros(len(alone.items), bool) if given is None else ~given]
    if given is None and (draft := first_look(store, alone, ON_BANK)):
        history = [drifted_items(draft, drift_findings(draft))]
    while given is None and len(history) < most_rounds:
        fitted = fit_on_bank(store, alone, ON_BANK, free, history[-1], searching=True)
        drifted = drifted_items(fitted, store.get(drift_findings, fitted))
        if any((drifted == earlier).all() for earlier in history):
            break
        history.append(drifted)
    return fit_on_bank(store, alone, ON_BANK, free, history[-1])
