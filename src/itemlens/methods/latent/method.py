"""The default: a score test on an item response model that is flexible enough not to be wrong."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from itemlens.data.evidence import Evidence, Findings
from itemlens.data.responses import Responses
from itemlens.engines.anchor_selection import align
from itemlens.engines.arrays import Array, divide
from itemlens.engines.inference import adjust_p_values, uniform_or_any
from itemlens.errors import listing
from itemlens.methods.base import Feature, Method, Run
from itemlens.methods.latent.testlets import with_theme
from itemlens.methods.latent.thresholds import with_varying_gaps
from itemlens.methods.observed_score.mantel_haenszel import MantelHaenszel
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.spec import FEWEST_ITEMS, FLEXIBLE, ModelSpec, model_notes
from itemlens.models.store import Store
from itemlens.options import option

_MOST_JOINT_FACTORS = 3
_NON_UNIFORM_LEVEL = 0.02
_TOLERATED_SHARE = 0.25
"""An anchor may vary by this share of a moderate effect, however significant that is."""
_TOLERATED_CHI_SQUARE = 0.01
"""For each person of the groups' harmonic size: a difference of a tenth of an SD."""


def _is_tested_by_scale(responses: Responses) -> bool:
    """An integral over many factors is slow and rough, and scales that share no item are as validly tested apart."""
    loads = responses.loads
    return (
        loads.shape[1] > _MOST_JOINT_FACTORS and loads.sum() == len(loads) and loads.sum(axis=0).min() >= FEWEST_ITEMS
    )


def _set_combined_test(findings: Findings) -> None:
    uniform, overall = findings.uniform, findings.overall
    findings.p[:] = uniform_or_any(uniform.p, overall.p)
    by_overall = findings.p < uniform_or_any(uniform.p, np.ones_like(uniform.p))
    findings.statistic[:], findings.df[:], _ = np.where(by_overall, overall, uniform)


def _proposed_anchor(effects: Effects, comparison: int, findings: Findings, anchor: Array) -> tuple[Array, Array]:
    """The items that agree on one scale, and a rival set that fits about as well (empty if there is none)."""
    responses, items, slope = effects.responses, effects.fit.model.items, effects.slopes(comparison)
    bounds = np.array([scale.moderate for scale in findings.scale])
    # An item's categories can be used differently though its expected score is the same.
    per_person = findings.non_uniform.statistic * divide(1, responses.answered[[0, comparison + 1]]).sum(axis=0)
    is_sizeable = findings.unsigned - np.abs(findings.effect) > _TOLERATED_SHARE * bounds
    is_sizeable |= ~responses.is_binary & (per_person > _TOLERATED_CHI_SQUARE)
    bent = is_sizeable & (adjust_p_values(findings.non_uniform.p, "bh") < _NON_UNIFORM_LEVEL)
    proposed, rival = np.zeros((2, len(anchor)), bool)
    for factor in range(items.factors):
        own = (items.loads.argmax(axis=1) == factor) & responses.comparable[comparison] & ~bent
        if own.any():
            found = align(findings.shift[own], findings.shift_se[own], slope[own], anchor[own])
            proposed[own], rival[own] = found.anchor, False if found.rival is None else found.rival
    return proposed, rival


@dataclass(frozen=True, kw_only=True)
class Latent(Method):
    name = "latent"
    title = "Flexible latent-variable test"
    description = (
        "Each item was tested by a score test (Glas, 1998) in a multi-group item response model whose item curves and "
        "ability distributions are penalised splines that shrink to the two-parameter or graded model (Samejima, 1969)."
    )
    references = (
        "Glas, C. A. W. (1998). Detection of differential item functioning using Lagrange multiplier tests. "
        "Statistica Sinica, 8, 647-667.",
        "Samejima, F. (1969). Estimation of latent ability using a response pattern of graded scores. Psychometrika "
        "Monograph, 17.",
    )
    supports = frozenset(Feature) - {Feature.ABILITY}
    models_direction = True

    curves: Literal["flexible", "plain"] = option("flexible", "Spline curves, or the 2PL and graded model as they are.")

    @property
    def fallback(self) -> Method:
        return MantelHaenszel()

    def model(self, responses: Responses, store: Store) -> ModelSpec:
        if _is_tested_by_scale(responses):  # this one is only for curves and consequences
            return ModelSpec("plain", covariates="curved")
        return (
            with_theme(store, responses, FLEXIBLE)
            if self.curves == "flexible"
            else ModelSpec("plain", covariates="curved")
        )

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        if _is_tested_by_scale(responses):
            return self._by_scale(responses, anchor, run)
        spec = self.model(responses, run.store)
        fitted = run.store.converged_fit(responses, spec, ~anchor & responses.comparable)
        if self.curves == "flexible" and not run.searching:
            fitted = run.store.get(with_varying_gaps, responses, fitted)
        return run.store.get(Latent._evidence, self, fitted, spec, anchor)

    def _by_scale(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        scales = [run.store.get(Responses.select, responses, items) for items in responses.loads.T]
        parts = [
            (items, self.test(own, anchor[:, items], run)) for items, own in zip(responses.loads.T, scales, strict=True)
        ]
        comparisons = [
            Findings.placed([(items, part.comparisons[k]) for items, part in parts]) for k in range(len(anchor))
        ]
        across = [(items, part.omnibus) for items, part in parts if part.omnibus]
        proposed = np.zeros_like(anchor)
        for items, part in parts:
            proposed[:, items] = part.anchor
        notes = ["Each scale is tested on its own items.", *(note for _, part in parts for note in part.notes)]
        return Evidence(
            tuple(comparisons),
            Findings.placed(across) if across else None,
            notes=tuple(dict.fromkeys(notes)),
            anchor=proposed,
            anchor_notes=tuple(note for _, part in parts for note in part.anchor_notes),
        )

    def _evidence(self, fitted: FittedModel, spec: ModelSpec, anchor: Array) -> Evidence:
        responses = fitted.responses
        effects = Effects.of(fitted)
        comparisons, proposed, rivalries = [], np.zeros_like(anchor), []
        for comparison, label in enumerate(responses.grouping.labels[1:]):
            findings = effects.findings(comparison)
            _set_combined_test(findings)
            proposed[comparison], rival = _proposed_anchor(effects, comparison, findings, anchor[comparison])
            if rival.any():
                rivalries.append(
                    f"For {label}, a rival set of anchors fits about as well: "
                    f"{listing(np.array(responses.items)[rival])}. "
                    "The data cannot say which set is fair. Decide from the items' content, and give it as --anchor."
                )
            comparisons.append(findings)
        omnibus = effects.omnibus() if len(anchor) > 1 else None
        if omnibus:
            _set_combined_test(omnibus)
        notes = model_notes(responses)
        if theme := spec.theme:
            shared = listing((responses.items[item] for item in theme), 20)
            notes += (f"{shared} share something besides ability. The model allows for it, as equal in all groups.",)
        if responses.covariates is not None:
            notes += ("The covariates predict ability here. To adjust each item for them, use --method separable.",)
        return Evidence(tuple(comparisons), omnibus, notes=notes, anchor=proposed, anchor_notes=tuple(rivalries))
