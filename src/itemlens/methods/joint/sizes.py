"""The size of a moderated item's DIF, on the default's scales, between two backgrounds that differ in one column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.data.evidence import DELTA_PER_LOGIT, Findings, usual_scales
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.inference import quadratic_test
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.engines.mnlfa.model import INTERCEPT, SLOPE, Point
from itemlens.methods.joint.anchoring import uniform_part
from itemlens.methods.latent.item_test import with_combined_test
from itemlens.models.effects import log_odds_ratio, mean_difference, overlap
from itemlens.models.patterns import shape_of, varies


@dataclass(frozen=True, eq=False)
class Sizes:
    responses: Responses
    point: Point

    @cached_property
    def _priors(self) -> tuple[Array, Array]:
        """Each person's distribution of ability, (people, abilities), and everyone's shares at the habits' nodes."""
        abilities = len(self.point.moderated.common.grid.nodes)
        by_ability = []
        by_habit = []
        for people in self.point.people():
            prior = people.prior.reshape(len(people.prior), abilities, -1)
            by_ability.append(prior.sum(axis=2, dtype=np.float32))
            by_habit.append(prior.sum(axis=(0, 1)))
        return np.vstack(by_ability), np.sum(by_habit, axis=0) / self.responses.people

    def _curves(self, effects: Array, offsets: Array) -> tuple[Array, Array]:
        """Two sides' expected scores, (2, items, nodes), where each has its offset x the (items, 2) effects; and
        their derivatives in those effects, (2, items, 2, nodes)."""
        moderated = self.point.moderated
        items = moderated.model.items
        moved = items.first[:-1, None] + [INTERCEPT, SLOPE]
        parameters = np.tile(self.point.local[: items.size], (2, 1))
        parameters[:, moved] += offsets[:, None, None] * effects
        points = self.responses.answers.points
        curves, derivatives = items.expected(parameters, moderated.common.grid.nodes, points, self._priors[1])
        return curves, offsets[:, None, None, None] * derivatives[:, moved]

    def findings(self, estimate: Estimate, moves: Array, sides: Array, is_quantity: bool = False) -> Findings:
        """`estimate` is (items, effects): a shift, any curved terms, and any change of slope, which `moves` tells
        apart. `sides` is (2, people), true in the reference and in the focal group."""
        responses = self.responses
        answers = responses.answers
        findings = Findings.blank(len(responses.items))
        self._set_tests(findings, estimate)

        line = estimate.mapped(np.array([np.arange(len(moves)) == 0, moves == SLOPE], float))
        weights = sides * self.point.moderated.weights
        people = weights.sum(axis=1)
        densities = divide(weights.astype(np.float32) @ self._priors[0], people[:, None]) + 1e-30
        common = overlap(densities, people + 1e-9)
        focal_share = 0.5 if is_quantity else divide(people[1], people.sum())
        curves, derivatives = self._curves(line.values, np.array([0, 1]) - focal_share)

        def se_of(by_curves: Array) -> Array:
            return line.mapped(np.einsum("gipn,gin->ip", derivatives, by_curves)[:, None]).se[:, 0]

        points = mean_difference(curves, common if is_quantity else densities[1])
        findings.points[:] = points.value
        findings.points_se[:] = se_of(points.by_curves)

        is_binary = responses.is_binary
        lowest = answers.points[answers.first_cell[:-1], None]
        span = np.maximum(answers.top_points[:, None] - lowest, 1)
        chances = np.clip((curves - lowest) / span, 1e-12, 1 - 1e-12)
        odds = log_odds_ratio(chances, common)
        difference = mean_difference(curves, common)
        sd = np.sqrt(answers.moments(answers.count_by((sides[0] | sides[1]).astype(np.uint8), 2)[1])[1])
        unit = np.where(is_binary, DELTA_PER_LOGIT, divide(1, sd))
        effect = unit * np.where(is_binary, odds.value, difference.value)
        se = unit * se_of(np.where(is_binary[:, None], odds.by_curves / span, difference.by_curves))
        findings.set_effect(effect, se, usual_scales(is_binary), responses.design_df)

        per_logit = unit * np.where(is_binary, 1, np.diff(derivatives[:, :, 0], axis=0)[0] @ common)
        self._set_patterns(findings, estimate, moves, common, per_logit)
        return findings

    def _set_tests(self, findings: Findings, estimate: Estimate) -> None:
        shift = uniform_part(estimate)
        findings.shift[:] = shift.values[:, 0]
        findings.shift_se[:] = shift.se[:, 0]
        parts = [(findings.uniform, shift), (findings.overall, estimate)]
        if estimate.values.shape[1] > 1:
            parts.append((findings.non_uniform, estimate.part(slice(1, None))))
        for test, part in parts:
            test.statistic[:], test.df[:], test.p[:] = quadratic_test(*part, self.responses.design_df)
        with_combined_test(findings)

    def _set_patterns(self, findings: Findings, estimate: Estimate, moves: Array, common: Array, unit: Array) -> None:
        """Where the DIF curves along a quantity, its unsigned size is twice its SD, as a line's is."""
        moderated = self.point.moderated
        ability = moderated.common.grid.nodes.T[moderated.model.items.loads.argmax(axis=1)]
        values = estimate.values
        apart = unit[:, None] * (values[:, :1] + (values @ (moves == SLOPE))[:, None] * ability)
        curved = np.flatnonzero(moves == INTERCEPT)[1:]
        df = self.responses.design_df
        by_slope = quadratic_test(*estimate.mapped((moves == SLOPE)[None].astype(float)), df)
        findings.pattern[:], findings.unsigned[:] = shape_of(apart, common, varies(findings.uniform.p, by_slope.p))
        if len(curved):
            by_curve = quadratic_test(*estimate.part(slice(1, 1 + len(curved))), df)
            is_curved = varies(findings.uniform.p, by_curve.p)
            spread = np.hypot(findings.effect, unit * np.linalg.norm(values[:, curved], axis=1))
            findings.unsigned[is_curved] = np.fmax(findings.unsigned, spread)[is_curved]
            findings.add_note(is_curved, "The DIF does not follow a straight line; the effect is its linear part.")
