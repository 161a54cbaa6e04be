"""The classical IRT tests of DIF: the likelihood ratio, Lord's Wald test, and Raju's areas."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from itemlens.data.evidence import Evidence, Findings, Scale, Table, labelled, stacked
from itemlens.data.responses import FEWEST_TO_SHOW, Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.inference import ChiSquare, chi_square, quadratic_test, z_test
from itemlens.errors import InputError
from itemlens.methods.base import Feature, PairwiseMethod, Run
from itemlens.methods.irt.calibrations import Calibrated, concurrent, one_step, refit_with, separate
from itemlens.models.booklets import model_notes
from itemlens.models.fitted import RUNAWAY_SLOPE, FittedModel
from itemlens.models.parameters import BinaryModel, OrderedModel, ml_spec, readable, readable_jacobians
from itemlens.models.store import Store
from itemlens.options import option
from itemlens.parallel import thread_map

_LORD = "Lord, F. M. (1980). Applications of item response theory to practical testing problems. Erlbaum."


@dataclass(frozen=True, kw_only=True)
class IrtMethod(PairwiseMethod):
    models_direction = True

    binary: BinaryModel = option("2pl", "The model of binary items.")
    ordered: OrderedModel | None = option(None, "The model of ordered items. Default: graded; gpcm beside rasch.")

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        return store.converged_fit(responses, ml_spec(responses, self.binary, self.ordered), free)

    def _base(self, responses: Responses, anchor: Array, run: Run) -> FittedModel:
        return self.fit_model(responses, ~anchor & responses.comparable, run.store)

    @abstractmethod
    def _tested(self, pair: Responses, anchor: Array, run: Run) -> tuple[Calibrated, Findings]: ...

    def compare(self, pair: Responses, anchor: Array, run: Run) -> Evidence:
        calibrated, findings = self._tested(pair, anchor, run)
        items = calibrated.effects.fit.model.items
        runaway = np.abs(items.slopes(calibrated.parameters)).max(axis=(0, 2)) > RUNAWAY_SLOPE
        # An item that all but separates the groups is plainly unfair, whatever became of its slope.
        is_plain = (findings.p < 1e-6) & (np.abs(findings.effect) > 0)
        findings.add_note(runaway & is_plain, "The slope runs away in one group.")
        findings.withdraw(runaway & ~is_plain, "The slope runs away: the other answers all but determine this one.")
        findings.withdraw(~calibrated.settled, "The fit with this item free did not converge.")
        findings.withdraw(
            np.isnan(findings.p) & np.equal(findings.note, np.array(None)),
            "The data do not determine this item's parameters.",
        )
        tables: dict[str, Table] = {}
        if not run.searching and pair.grouping.sizes.min() >= FEWEST_TO_SHOW:
            columns = readable(items, calibrated.parameters, pair.factors)
            by_group = [{"item": pair.items} | {name: own[group] for name, own in columns.items()} for group in (0, 1)]
            tables["group_parameters"] = stacked(
                [labelled(own, group=label) for own, label in zip(by_group, pair.grouping.labels, strict=True)]
            )
        return Evidence((findings,), tables=tables, notes=model_notes(pair))


@dataclass(frozen=True, kw_only=True)
class LikelihoodRatio(IrtMethod):
    name = "irt-lrt"
    title = "IRT likelihood-ratio test"
    description = (
        "Multi-group item response models with each item tied and untied were compared by their likelihood ratio "
        "(Thissen, Steinberg & Wainer, 1993)."
    )
    references = (
        "Thissen, D., Steinberg, L., & Wainer, H. (1993). Detection of differential item functioning using the "
        "parameters of item response models. In P. W. Holland & H. Wainer (Eds.), Differential item functioning. "
        "Erlbaum.",
    )
    supports = frozenset({Feature.ORDERED, Feature.FACTORS})

    def _ratio(self, responses: Responses, base: FittedModel) -> tuple[Calibrated, ChiSquare]:
        calibrated, untied = concurrent(base, f"Running {self.name}")
        tied = np.full(len(untied), base.fit.point.objective)
        loose = np.flatnonzero(base.fit.free.any(axis=0))
        none = np.zeros(len(base.fit.free), bool)

        def tying(item: int) -> tuple[float, bool]:
            refit = refit_with(base, item, none)
            return refit.point.objective, refit.converged

        for item, (objective, settled) in zip(loose, thread_map(tying, loose.tolist()), strict=True):
            tied[item] = objective
            calibrated.settled[item] = calibrated.settled[item] and settled
        df = np.array([*map(len, base.fit.model.varying_of)]) * responses.comparable.sum(axis=0)
        return calibrated, chi_square(2 * (untied - tied), df)

    def _tested(self, pair: Responses, anchor: Array, run: Run) -> tuple[Calibrated, Findings]:
        base = self._base(pair, anchor, run)
        # The rounds of an anchor search use the score test, which is the likelihood ratio's first step.
        calibrated, ratio = (one_step(base), None) if run.searching else self._ratio(pair, base)
        findings = calibrated.effects.findings(0)
        findings.set_test(ratio or findings.overall)
        return calibrated, findings

    def across(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        findings = Findings.blank(len(anchor))
        calibrated, ratio = self._ratio(responses, self._base(responses, anchor, run))
        findings.set_test(ratio)
        findings.withdraw(~calibrated.settled, "The fit with this item free did not converge.")
        return Evidence((findings,))


@dataclass(frozen=True, kw_only=True)
class LinkedMethod(IrtMethod):
    link: Literal["concurrent", "stocking-lord", "haebara", "mean-sigma"] = option(
        "concurrent", "Fit the groups together on the anchors, or apart and link them in one of three ways."
    )

    def _calibrated(self, pair: Responses, anchor: Array, run: Run) -> Calibrated:
        if self.link == "concurrent":
            base = self._base(pair, anchor, run)
            return one_step(base) if run.searching else concurrent(base, f"Running {self.name}")[0]
        if pair.design is not None or len(pair.factors) > 1:
            raise InputError(
                f"{self.name}:link={self.link} takes one factor and no sampling design. Use link=concurrent."
            )
        return separate(run.store, pair, ml_spec(pair, self.binary, self.ordered), anchor, self.link)


def _lords_chi_square(pair: Responses, calibrated: Calibrated) -> ChiSquare:
    """For separate fits: in slopes and difficulties, with each group's covariance taken at its own estimates."""
    model = calibrated.effects.fit.model
    has_slopes = not calibrated.effects.fitted.spec.common_slope
    columns = readable(model.items, calibrated.parameters, pair.factors)
    names = [name for name in columns if name.startswith("difficulty") or (name == "slope" and has_slopes)]
    jacobians = [readable_jacobians(model.items, own, pair.factors) for own in calibrated.parameters]
    tests = np.empty((3, len(pair.items)))
    for items, positions, _ in calibrated.effects.kinds(0):
        # A parameter that an item lacks has no variance, and does not count.
        differences = np.nan_to_num([columns[name][1, items] - columns[name][0, items] for name in names]).T
        rows = np.array([[jacobian[name][positions] for name in names] for jacobian in jacobians])
        tests[:, items] = quadratic_test(differences, calibrated.spread(items, np.swapaxes(rows, 1, 2)))
    return ChiSquare(*tests)


@dataclass(frozen=True, kw_only=True)
class Wald(LinkedMethod):
    name = "irt-wald"
    title = "Lord's Wald test"
    description = (
        "Each item's parameters in the two groups were put on one scale and compared by a Wald test (Lord, 1980)."
    )
    references = (_LORD,)
    supports = frozenset({Feature.ORDERED, Feature.FACTORS, Feature.DESIGN})

    def _tested(self, pair: Responses, anchor: Array, run: Run) -> tuple[Calibrated, Findings]:
        calibrated = self._calibrated(pair, anchor, run)
        findings = calibrated.effects.findings(0)
        is_linked = calibrated.covariances is not None
        findings.set_test(_lords_chi_square(pair, calibrated) if is_linked else findings.overall)
        if calibrated.effects.fitted.spec.common_slope:
            findings.extras["lords_d"] = np.where(
                pair.is_binary, np.sign(findings.effect) * np.sqrt(findings.statistic), np.nan
            )
        return calibrated, findings

    def across(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        findings = one_step(self._base(responses, anchor, run)).effects.omnibus()
        findings.set_test(findings.overall)
        return Evidence((findings,))


@dataclass(frozen=True, kw_only=True)
class Raju(LinkedMethod):
    name = "raju"
    title = "Raju's areas"
    description = "The signed and unsigned areas between the two groups' item curves were tested (Raju, 1990)."
    references = (
        "Raju, N. S. (1990). Determining the significance of estimated signed and unsigned areas between two item "
        "response functions. Applied Psychological Measurement, 14, 197-207.",
    )
    supports = frozenset({Feature.ORDERED, Feature.DESIGN})

    area: Literal["signed", "unsigned"] = option("signed", "Which area decides. Both are reported.")

    def _tested(self, pair: Responses, anchor: Array, run: Run) -> tuple[Calibrated, Findings]:
        calibrated = self._calibrated(pair, anchor, run)
        findings = calibrated.effects.findings(0)
        model = calibrated.effects.fit.model
        # Points that thin out as they go, since a flat curve differs far into the tails.
        even = np.linspace(-6, 6, 601)
        widths = np.cosh(even) * (even[1] - even[0])
        scores, derivatives = model.items.expected(calibrated.parameters, np.sinh(even)[:, None], pair.answers.points)
        difference = scores[1] - scores[0]
        sizes = pair.grouping.sizes
        sides = np.stack([np.ones_like(difference), np.sign(difference)], axis=1) * widths
        areas = (sides * difference[:, None]).sum(axis=2)
        se = np.empty_like(areas)
        for items, positions, own in calibrated.effects.kinds(0):
            rows = sides[items] @ np.swapaxes(derivatives[:, positions], -1, -2)
            estimate = own.mapped(np.tensordot(sizes[::-1] / sizes.sum(), rows, 1))
            if calibrated.covariances is not None:
                estimate = estimate._replace(covariance=calibrated.spread(items, rows))
            se[items] = estimate.se
        signed = z_test(areas[:, 0], se[:, 0], pair.design_df)
        # The unsigned area is the largest of many contrasts, so its z is judged by Scheffe's bound and not as normal.
        unsigned = chi_square(divide(areas[:, 1], se[:, 1]) ** 2, findings.overall.df)
        findings.set_test(signed if self.area == "signed" else unsigned)
        per_effect = divide(se[:, 0], findings.se, 1.0)
        scales = [
            Scale("signed area", s.moderate * k, s.large * k, s.large_must_exceed_moderate)
            for s, k in zip(findings.scale, per_effect, strict=True)
        ]
        findings.unsigned[:] = np.where(np.isnan(findings.unsigned), np.nan, areas[:, 1])
        findings.set_effect(areas[:, 0], se[:, 0], np.array(scales), pair.design_df)
        findings.extras = {"signed_area": areas[:, 0], "signed_p": signed.p, "unsigned_area": areas[:, 1]}
        findings.extras |= {"unsigned_se": se[:, 1], "unsigned_p": unsigned.p}
        opposed = np.prod(model.items.slopes(calibrated.parameters)[..., 0], axis=0) <= 0
        findings.withdraw(opposed, "The curves slope opposite ways, so the area between them is infinite.")
        return calibrated, findings
