"""The default: a score test on an item response model that is flexible enough not to be wrong."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from itemlens.data.blocks import Blocks
from itemlens.data.evidence import Evidence, Findings, stacked
from itemlens.data.responses import Responses
from itemlens.data.scales import scales_of
from itemlens.engines.arrays import Array
from itemlens.errors import listing
from itemlens.methods.bank.on_bank import LatentOnBank
from itemlens.methods.base import Feature, Method, Run
from itemlens.methods.latent.anchor_rule import next_anchors
from itemlens.methods.latent.data_check import sound_model
from itemlens.methods.latent.item_test import item_findings, with_combined_test
from itemlens.methods.latent.nuisance_search import Structure, find_structure, given_testlets
from itemlens.methods.latent.structure import (
    habit_differences,
    refer_as_wholes,
    shared_factors,
    structure_table,
    title_of,
)
from itemlens.methods.latent.testlet_test import differing_testlets, testlet_differences
from itemlens.methods.observed_score.mantel_haenszel import MantelHaenszel
from itemlens.models.booklets import model_notes
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.spec import FEWEST_ITEMS, FLEXIBLE, ModelSpec
from itemlens.models.store import Store
from itemlens.options import option

_MOST_FLEXIBLE_TARGETS = 3
_PLAIN = ModelSpec("plain", covariates="curved")


def _are_tested_apart(responses: Responses, scales: dict[str, Array]) -> bool:
    """Scales that share no item are as validly tested apart, where each can have its own habits and the integral is
    quick. But two subtests of binary items are fitted together, so that a testlet may span both."""
    are_two_subtests = len(responses.factors) == 2 and responses.is_binary.all() and responses.grouping.comparisons == 1
    return len(scales) > 1 and min(items.sum() for items in scales.values()) >= FEWEST_ITEMS and not are_two_subtests


@dataclass(frozen=True, kw_only=True)
class Latent(Method):
    name = "latent"
    title = "Flexible latent-variable test"
    description = (
        "Each item was tested by a score test (Glas, 1998) in a multi-group item response model whose item curves and "
        "ability distributions are penalised splines that shrink to the two-parameter or graded model (Samejima, "
        "1969). Any testlets and habits of answering entered as nuisance factors of a two-tier model (Cai, 2010)."
    )
    references = (
        "Cai, L. (2010). A two-tier full-information item factor analysis model with applications. Psychometrika, 75, "
        "581-612.",
        "Glas, C. A. W. (1998). Detection of differential item functioning using Lagrange multiplier tests. "
        "Statistica Sinica, 8, 647-667.",
        "Samejima, F. (1969). Estimation of latent ability using a response pattern of graded scores. Psychometrika "
        "Monograph, 17.",
    )
    supports = frozenset(Feature) - {Feature.ABILITY}
    models_direction = True
    recognises_scales = True
    reports_invariance = True

    curves: Literal["flexible", "plain"] = option("flexible", "Spline curves, or the 2PL and graded model as they are.")

    @property
    def fallback(self) -> Method:
        return MantelHaenszel()

    def given_a_bank(self) -> Method:
        return LatentOnBank()

    def _structure(self, responses: Responses, store: Store) -> Structure:
        if self.curves == "flexible" and len(responses.factors) <= _MOST_FLEXIBLE_TARGETS:
            return store.get(find_structure, store, responses, FLEXIBLE)
        return Structure(replace(_PLAIN, nuisances=given_testlets(responses)))

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        return store.get(sound_model, store, responses, self._structure(responses, store).spec, free)

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        scales = scales_of(responses)
        if _are_tested_apart(responses, scales):
            return self._by_scale(responses, scales, anchor, run)
        fitted = self.fit_model(responses, ~anchor & responses.comparable, run.store)
        structure = self._structure(responses, run.store)
        if run.searching:
            return run.store.get(_search_round, run.store, fitted, anchor)
        return run.store.get(_evidence, run.store, fitted, anchor, structure)

    def _by_scale(self, responses: Responses, scales: dict[str, Array], anchor: Array, run: Run) -> Evidence:
        parts = [
            (items, self.test(run.store.get(Responses.select, responses, items), anchor[:, items], run))
            for items in scales.values()
        ]
        across = [(items, part.omnibus) for items, part in parts if part.omnibus]
        proposed = np.zeros_like(anchor)
        for items, part in parts:
            proposed[:, items] = anchor[:, items] if part.anchor is None else part.anchor
        named = [(name, part) for name, (_, part) in zip(scales, parts, strict=True)]
        return Evidence(
            tuple(Findings.placed([(items, part.comparisons[k]) for items, part in parts]) for k in range(len(anchor))),
            Findings.placed(across) if across else None,
            tables={"structure": stacked([part.tables.get("structure", {}) for _, part in parts])},
            notes=(
                "Each scale is tested on its own items.",
                *(f"{n}: {note}" for n, part in named for note in part.notes),
            ),
            anchor=proposed,
            anchor_notes=tuple(f"{name}: {note}" for name, part in named for note in part.anchor_notes),
            blocks=Blocks.joined([part.blocks for _, part in parts]),
        )


def _search_round(store: Store, fitted: FittedModel, anchor: Array) -> Evidence:
    """The tests, and the anchors that they suggest."""
    responses = fitted.responses
    comparisons = store.get(item_findings, fitted)
    effects = Effects.of(fitted)
    proposed = np.zeros_like(anchor)
    rivalries = []
    for comparison, findings in enumerate(comparisons):
        differences = store.get(testlet_differences, fitted, fitted.spec.nuisances, comparison)
        differing = differing_testlets(differences, anchor[comparison])
        proposed[comparison], rival = next_anchors(effects, comparison, findings, anchor[comparison], differing)
        if rival.any():
            rivalries.append(
                f"For {responses.grouping.labels[comparison + 1]}, a rival set of anchors fits about as well: "
                f"{listing(np.array(responses.items)[rival])}. "
                "The data cannot say which set is fair. Decide from the items' content, and give it as --anchor."
            )
    return Evidence(comparisons, anchor=proposed, anchor_notes=tuple(rivalries))


def _notes(fitted: FittedModel, wanted: ModelSpec) -> tuple[str, ...]:
    responses = fitted.responses
    notes = list(model_notes(responses))
    if fitted.spec != wanted:
        notes.append("The fuller model did not converge or contradicted the raw answers, so a simpler one is used.")
    if shared := [title_of(nuisance, responses.items) for nuisance in fitted.spec.nuisances]:
        notes.append(f"The answers share something besides ability, and the model allows for it: {'; '.join(shared)}.")
    if responses.covariates is not None:
        notes.append("The covariates predict ability here. To adjust each item for them, use --method separable.")
    return tuple(notes)


def _evidence(store: Store, fitted: FittedModel, anchor: Array, structure: Structure) -> Evidence:
    responses = fitted.responses
    comparisons = tuple(findings.copy() for findings in store.get(item_findings, fitted))
    factors = []
    for comparison, findings in enumerate(comparisons):
        differences = store.get(testlet_differences, fitted, fitted.spec.nuisances + structure.unmodelled, comparison)
        differing = differing_testlets(differences, anchor[comparison])
        refer_as_wholes(findings, differences, differing, responses.items)
        if responses.grouping.sizes[[0, comparison + 1]].min() >= Method.fewest_people:
            factors += shared_factors(
                fitted, comparison, differences | habit_differences(fitted, comparison), differing
            )
    return Evidence(
        comparisons,
        with_combined_test(Effects.of(fitted).omnibus()) if len(anchor) > 1 else None,
        tables={"structure": structure_table(factors)},
        notes=_notes(fitted, structure.spec),
        blocks=Blocks(shared_factors=tuple(factors)),
    )
