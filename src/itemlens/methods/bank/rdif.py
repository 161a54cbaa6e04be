"""RDIF, as published."""

from dataclasses import dataclass, replace

import numpy as np

from itemlens.data.evidence import PROPORTION, Evidence, Findings
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.inference import quadratic_test, z_test
from itemlens.engines.irt.items import Items
from itemlens.engines.irt.residual_dif import differences, ml_abilities, residuals
from itemlens.methods.bank.on_bank import LatentOnBank
from itemlens.methods.base import Feature, PairwiseMethod, Run
from itemlens.models.bank import bank_of, fit_on_bank, in_bank, known_parameters, with_declared_categories
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import ml_spec
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.options import option

_CAUTION = (
    "RDIF takes estimated abilities as known. Where groups differ in ability, it accuses many fair items in short "
    "tests and large samples."
)


@dataclass(frozen=True, eq=False)
class _Calibrated:
    responses: Responses
    items: Items
    parameters: Array


def _calibrated(store: Store, responses: Responses) -> _Calibrated:
    """The bank's parameters. Without a bank, or for an item that it lacks, those of all groups together."""
    alone = responses.as_one_group()
    if responses.bank is None:
        fit = store.converged_fit(alone, ml_spec(alone, "2pl", None)).fit
        return _Calibrated(responses, fit.model.items, fit.model.common(fit.point.vector))
    declared = with_declared_categories(responses)
    if in_bank(responses).all():
        families = tuple(bank_of(responses).items[name].family for name in responses.items)
        items = Items(families, declared.answers.categories, declared.loads)
        return _Calibrated(declared, items, known_parameters(declared, items))
    nothing = np.zeros(len(alone.items), bool)
    fit = fit_on_bank(store, alone, ModelSpec("ml"), np.zeros((0, len(nothing)), bool), nothing).fit
    return _Calibrated(declared, fit.model.items, fit.model.common(fit.point.vector))


def _findings(calibrated: _Calibrated, anchor: Array) -> Findings:
    """RS, the joint test of R and S; over three or more groups, GRDIF's."""
    responses = calibrated.responses
    answers = responses.answers
    ability = responses.ability
    if ability is None:
        ability = ml_abilities(calibrated.items, calibrated.parameters, answers, anchor)
    found = residuals(calibrated.items, calibrated.parameters, answers, ability, responses.grouping.codes)
    excess, covariance = differences(found)
    findings = Findings.blank(answers.items)
    findings.set_test(quadratic_test(excess, covariance))
    if responses.grouping.comparisons > 1:
        return findings
    se = np.sqrt(np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 0))
    span = np.maximum(answers.top_points, 1)
    findings.set_effect(excess[:, 0] / span, se[:, 0] / span, PROPORTION)
    findings.points[:] = excess[:, 0]
    findings.points_se[:] = se[:, 0]
    for column, name in enumerate(("r", "s")):
        findings.extras |= {
            f"rdif_{name}": (found.means[1] - found.means[0])[:, column],
            f"z_{name}": divide(excess[:, column], se[:, column], np.nan),
            f"p_{name}": z_test(excess[:, column], se[:, column]).p,
        }
    findings.extras["rdif_rs"] = findings.statistic.copy()
    return findings


def _purified(calibrated: _Calibrated, alpha: float, rounds: int) -> Findings:
    """Drop the largest significant RS, score again, and repeat. A dropped item keeps the test that dropped it."""
    anchor = np.ones(len(calibrated.responses.items), bool)
    findings = _findings(calibrated, anchor)
    for _ in range(min(rounds, len(anchor) - 2)):
        is_suspect = anchor & (findings.p < alpha)
        if not is_suspect.any():
            break
        anchor[np.where(is_suspect, findings.statistic, -1).argmax()] = False
        again = _findings(calibrated, anchor)
        findings = Findings.placed([(~anchor, findings.select(~anchor)), (anchor, again.select(anchor))])
    findings.extras["dropped"] = 1.0 * ~anchor
    return findings


@dataclass(frozen=True, kw_only=True)
class Rdif(PairwiseMethod):
    name = "rdif"
    title = "Residual DIF"
    description = (
        "The groups' mean raw and squared residuals, at each person's maximum likelihood ability, were compared "
        "jointly by the RDIF statistic RS (Lim, Choe & Han, 2022)."
    )
    references = (
        "Lim, H., Choe, E. M., & Han, K. T. (2022). A residual-based differential item functioning detection framework "
        "in item response theory. Journal of Educational Measurement, 59, 80-104.",
    )
    supports = frozenset({Feature.ORDERED, Feature.ABILITY})
    models_direction = True

    rounds: int = option(10, "The most items that purification drops, one at a time.", 0, 1000)

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        if responses.bank is None:
            return store.converged_fit(responses, ml_spec(responses, "2pl", None), free)
        return LatentOnBank().fit_model(responses, free, store)

    def compare(self, pair: Responses, anchor: Array, run: Run) -> Evidence:
        calibrated = run.store.get(_calibrated, run.store, pair)
        is_searched = run.searching or not (run.anchors_given or anchor.all())
        if not is_searched:
            return Evidence((_findings(calibrated, anchor),), notes=(_CAUTION,))
        findings = run.store.get(_purified, calibrated, run.alpha, self.rounds)
        return Evidence((findings.copy(),), notes=(_CAUTION,))

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        evidence = super().test(responses, anchor, run)
        if not run.searching:
            return evidence
        proposed = np.array([own.extras.get("dropped", np.zeros(len(own.p))) == 0 for own in evidence.comparisons])
        return replace(evidence, anchor=proposed)

    def across(self, responses: Responses, anchor: Array, run: Run) -> Evidence | None:
        return Evidence((_findings(run.store.get(_calibrated, run.store, responses), anchor),))
