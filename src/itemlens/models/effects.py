"""Sizes, tests and patterns of DIF from an item response model's estimates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.data.evidence import DELTA_PER_LOGIT, Findings, usual_scales
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.inference import ChiSquare, quadratic_test
from itemlens.engines.irt.estimate import Fit
from itemlens.engines.irt.information.covariance import Estimate
from itemlens.engines.irt.items import INTERCEPT, SLOPE
from itemlens.models.fitted import FittedModel
from itemlens.models.patterns import shape_of, varies

_SEPARATED_LOGITS = 5.0


def overlap(densities: Array, sizes: Array) -> Array:
    """Weights over ability for comparing two groups: high only where both have people."""
    weights = divide(densities[0] * densities[1], sizes @ densities)
    return weights / weights.sum()


def _uniform_rows(covariance: Array) -> Array:
    """The combination of an item's DIF parameters that estimates a pure shift of its curve."""
    row = np.linalg.pinv(covariance, hermitian=True)[..., :1, :]
    return divide(row, row[..., :1])


def _record_test(test: ChiSquare, items: Array, estimate: Estimate, design_df: float) -> None:
    if estimate.values.shape[1]:
        test.statistic[items], test.df[items], test.p[items] = quadratic_test(*estimate, design_df)


@dataclass(frozen=True, eq=False)
class Effects:
    fitted: FittedModel
    estimates: list[Estimate]

    @classmethod
    def of(cls, fitted: FittedModel) -> "Effects":
        return cls(fitted, fitted.covariance.item_estimates)

    @property
    def responses(self) -> Responses:
        return self.fitted.responses

    @property
    def fit(self) -> Fit:
        return self.fitted.fit

    @cached_property
    def parameters(self) -> Array:
        """(labels, item parameters), with each item untied in turn."""
        comparisons = self.responses.grouping.comparisons
        return self.fitted.parameters_with(np.hstack([e.values.reshape(comparisons, -1) for e in self.estimates]))

    @cached_property
    def _by_kind(self) -> list[tuple[Array, Array, Estimate]]:
        """Items with as many DIF parameters, those parameters' local positions, and their estimates."""
        model = self.fit.model
        return [
            (
                kind.items,
                model.varying[np.array([model.varying_of[item] for item in kind.items])],
                Estimate.stacked([self.estimates[item] for item in kind.items]),
            )
            for kind in model.items.kinds
        ]

    def kinds(self, comparison: int) -> Iterator[tuple[Array, Array, Estimate]]:
        for items, positions, estimate in self._by_kind:
            size = positions.shape[1]
            yield items, positions, estimate.part(slice(comparison * size, (comparison + 1) * size))

    def difference(self, comparison: int, ability: Array) -> tuple[Array, Array]:
        """Focal less reference expected score, (items, points), and its derivative in the DIF parameters."""
        pair = [0, comparison + 1]
        scores, derivatives = self.fit.model.items.expected(
            self.parameters[pair], ability, self.responses.answers.points
        )
        # The curve of the smaller group is the uncertain one.
        sizes = self.responses.grouping.sizes[pair]
        return scores[1] - scores[0], np.tensordot(sizes[::-1] / sizes.sum(), derivatives, 1)

    def slopes(self, comparison: int) -> Array:
        """(items,) logits for each unit of ability. A bent curve's is its slope where both groups have people."""
        items, nodes, pair = self.fit.model.items, self.fit.nodes, [0, comparison + 1]
        midway, common = (
            self.parameters[pair].mean(axis=0),
            overlap(self.fitted.densities[pair], self.responses.grouping.sizes[pair]),
        )
        weights, nudge = items.predictor_information(midway, nodes) * common, 1e-3 * self.fit.model.is_target
        by_term = (items.basis(nodes + nudge) - items.basis(nodes - nudge)) / 2e-3
        rises = (midway * (items.term_of > 0))[:, None] * by_term[items.term_of] * weights[items.item_of]
        return np.bincount(items.item_of, rises.sum(axis=1)) / np.maximum(weights.sum(axis=1), 1e-300)

    def findings(self, comparison: int) -> Findings:
        """Effects, patterns and the three tests. The caller chooses the row's test."""
        responses, model, nodes = self.responses, self.fit.model, self.fit.nodes
        pair, count = [0, comparison + 1], len(responses.items)
        findings, binary = Findings.blank(count), responses.is_binary
        common = overlap(self.fitted.densities[pair], responses.grouping.sizes[pair])
        focal = self.fitted.densities[pair[1]] if responses.grouping.values is None else common
        points, by_parameter = self.difference(comparison, nodes)
        sd = np.sqrt(responses.answers.moments(responses.group_counts[pair].sum(axis=0))[1])
        midway, basis = self.parameters[pair].mean(axis=0), model.items.basis(nodes)
        information = model.items.predictor_information(midway, nodes) * common
        logits, effect, se = np.empty_like(points), np.empty(count), np.empty(count)
        for items, positions, estimate in self.kinds(comparison):
            shift = estimate.mapped(_uniform_rows(estimate.covariance))
            _record_test(findings.uniform, items, shift, responses.design_df)
            _record_test(findings.non_uniform, items, estimate.part(slice(1, None)), responses.design_df)
            _record_test(findings.overall, items, estimate, responses.design_df)
            is_term = np.isin(model.items.role[positions], [INTERCEPT, SLOPE])
            logits[items] = ((estimate.values * is_term)[:, None] @ basis[model.items.term_of[positions]])[:, 0]
            spread = estimate.mapped(
                np.stack([by_parameter[positions] @ common, by_parameter[positions] @ focal], axis=1)
            ).se
            if binary[items[0]]:
                effect[items], se[items] = DELTA_PER_LOGIT * shift.values[:, 0], DELTA_PER_LOGIT * shift.se[:, 0]
            else:
                effect[items], se[items] = divide([points[items] @ common, spread[:, 0]], sd[items])
            findings.points[items] = points[items] @ focal
            findings.points_se[items] = spread[:, 1]
            findings.shift[items] = shift.values[:, 0]
            findings.shift_se[items] = shift.se[:, 0]
        findings.set_effect(effect, se, usual_scales(binary), responses.design_df)
        curve = np.where(binary[:, None], DELTA_PER_LOGIT * logits, divide(points, sd[:, None]))
        is_varying = varies(findings.uniform.p, findings.non_uniform.p)
        findings.pattern[:], findings.unsigned[:] = shape_of(
            curve, np.where(binary[:, None], information, common), is_varying
        )
        is_extreme = np.abs(findings.shift) > _SEPARATED_LOGITS
        findings.add_note(is_extreme, "The groups' answers barely overlap at equal ability; the size is a bound.")
        return findings

    def omnibus(self) -> Findings:
        """The uniform and overall tests across all groups that answered the item."""
        findings, comparisons = Findings.blank(len(self.estimates)), self.responses.grouping.comparisons
        for items, positions, estimate in self._by_kind:
            size, seen = positions.shape[1], self.responses.comparable[:, items].T
            rows = np.zeros((len(items), comparisons, comparisons * size))
            for comparison in range(comparisons):
                own = slice(comparison * size, (comparison + 1) * size)
                rows[:, comparison, own] = _uniform_rows(estimate.part(own).covariance)[:, 0]
            everything = np.repeat(seen, size, axis=1)[..., None] * np.eye(comparisons * size)
            _record_test(findings.uniform, items, estimate.mapped(rows * seen[..., None]), self.responses.design_df)
            _record_test(findings.overall, items, estimate.mapped(everything), self.responses.design_df)
        return findings
