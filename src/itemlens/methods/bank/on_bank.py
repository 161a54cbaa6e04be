"""The default, where the items' parameters are known."""

from dataclasses import dataclass

import numpy as np

from itemlens.data.evidence import Evidence
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.methods.bank.drift import ON_BANK, drift_findings, drifted_items
from itemlens.methods.base import Feature, Method, Run
from itemlens.methods.latent.anchor_rule import next_anchors
from itemlens.methods.latent.item_test import item_findings, with_combined_test
from itemlens.models.bank import BankFit, first_look, fit_on_bank
from itemlens.models.effects import Effects
from itemlens.models.store import Store


def _fit(store: Store, responses: Responses, free: Array, searching: bool) -> BankFit:
    """An item that anchors no comparison is free of the bank too."""
    drifted = (free | ~responses.comparable).min(axis=0)
    return fit_on_bank(store, responses, ON_BANK, free, drifted, searching)


def _search_round(store: Store, fitted: BankFit, anchor: Array) -> Evidence:
    """The tests, and as the next anchors the items that show neither DIF nor drift."""
    effects = store.get(Effects.of, fitted)
    comparisons = store.get(item_findings, effects)
    fair = [
        next_anchors(effects, comparison, findings, anchor[comparison], []).anchor
        for comparison, findings in enumerate(comparisons)
    ]
    return Evidence(comparisons, anchor=np.array(fair) & ~drifted_items(fitted, store.get(drift_findings, fitted)))


@dataclass(frozen=True, kw_only=True)
class LatentOnBank(Method):
    name = "latent"
    title = "Latent-variable test on the bank's scale"
    description = (
        "Each item was tested by a score test (Glas, 1998) in a multi-group item response model in which the anchors "
        "kept the item bank's parameters and each group's ability distribution was a penalised spline. Any change from "
        "the bank that was common to the groups was estimated beside the item's DIF."
    )
    references = (
        "Glas, C. A. W. (1998). Detection of differential item functioning using Lagrange multiplier tests. "
        "Statistica Sinica, 8, 647-667.",
    )
    supports = frozenset(Feature) - {Feature.ABILITY, Feature.FACTORS}
    models_direction = True
    tests_drift = True

    def fit_model(self, responses: Responses, free: Array, store: Store) -> BankFit:
        return _fit(store, responses, free, searching=False)

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        free = ~anchor & responses.comparable
        if run.searching and not free.any() and (draft := first_look(run.store, responses, ON_BANK)):
            evidence = _search_round(run.store, draft, anchor)
            if np.any(evidence.anchor != anchor):
                return evidence
        fitted = _fit(run.store, responses, free, run.searching)
        if run.searching:
            return _search_round(run.store, fitted, anchor)
        effects = run.store.get(Effects.of, fitted)
        comparisons = tuple(findings.copy() for findings in run.store.get(item_findings, effects))
        omnibus = with_combined_test(effects.omnibus()) if len(anchor) > 1 else None
        notes = ("The bank has no factor for a testlet, so none is modelled.",) if responses.testlets else ()
        return Evidence(comparisons, omnibus, notes=notes)
