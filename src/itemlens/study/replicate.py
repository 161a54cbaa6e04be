"""One replicate: simulate a data set, analyse it, and score the results against the truth."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import logit

from itemlens.analysis.decisions import REVIEW, Row
from itemlens.analysis.dtf import impacts_of
from itemlens.analysis.fitting import calibrate
from itemlens.analysis.outcomes import MethodOutcome, VariableOutcome
from itemlens.analysis.run import analyse
from itemlens.analysis.scales import exposure_of
from itemlens.data.blocks import Importance
from itemlens.data.evidence import DELTA, DELTA_PER_LOGIT, STANDARDISED
from itemlens.data.responses import Responses
from itemlens.data.scales import scales_of
from itemlens.errors import InputError
from itemlens.io.read import read
from itemlens.parallel import child_seed, progress_to, threads
from itemlens.settings import DataSettings, FitSettings, Settings
from itemlens.simulation.designs import Scenario, Split
from itemlens.simulation.generate import Simulated, generate
from itemlens.study.plan import Cell, Step
from itemlens.study.splits import split_at_random

Record = dict[str, Any]
Tally = list[float]
"""A sum, and the count that it is over."""
_TO_TRUE_SCALE = {DELTA.name: 1.0, STANDARDISED.name: 1.0, "log odds ratio": DELTA_PER_LOGIT}


def _stored(value: Any) -> float | None:
    """Six digits: more than a summary needs, and fewer than differ between machines."""
    return float(f"{value:.6g}") if value is not None and math.isfinite(value) else None


def _tally(values: Iterable[float]) -> Tally:
    listed = list(values)
    return [_stored(sum(listed)) or 0, len(listed)]


def _rejects(row: Row, alpha: float) -> bool:
    return row.flagged if row.p is None else row.p < alpha


def _rates(rows: list[Row], unfair: dict[str, bool], alpha: float) -> dict[str, Tally]:
    fair_rows, unfair_rows = ([row for row in rows if unfair[row.item] == side] for side in (False, True))
    is_reviewed = [row.decision == REVIEW for row in fair_rows]
    sizes = [abs(row.effect or 0) for row in fair_rows if row.scale == STANDARDISED]
    return {
        "false_flag_rate": _tally(_rejects(row, alpha) for row in fair_rows),
        "power": _tally(_rejects(row, alpha) for row in unfair_rows),
        "adjusted_false_flag_rate": _tally(row.flagged for row in fair_rows),
        "adjusted_power": _tally(row.flagged for row in unfair_rows),
        "false_rate_at_001": _tally(row.p < 0.001 for row in fair_rows if row.p is not None),
        "false_review_rate": _tally(is_reviewed),
        "any_false_review": _tally([any(is_reviewed)] if fair_rows else []),
        "any_false_half_sd": _tally([max(sizes) > 0.5] if sizes else []),
    }


def _accuracy(rows: list[Row], data: Simulated, unfair: dict[str, bool], is_logit: bool) -> dict[str, Tally]:
    """Over the unfair items or, where there are none, the fair ones."""
    truth = dict(zip(data.truth["item"], data.truth.get("effect", ()), strict=False))
    errors = []
    covered = []
    for row in rows:
        true = truth.get(row.item, math.nan)
        factor = _TO_TRUE_SCALE.get(row.effect_scale or "")
        comparable = factor and (is_logit or row.effect_scale != "log odds ratio" or true == 0)
        if (
            factor
            and comparable
            and row.effect is not None
            and math.isfinite(true)
            and unfair[row.item] == any(unfair.values())
        ):
            errors.append(factor * row.effect - true)
            covered.append(factor * (row.ci_low or 0) <= true <= factor * (row.ci_high or 0))
    return {"bias": _tally(errors), "coverage": _tally(covered)}


def _band_coverage(outcome: MethodOutcome, data: Simulated, is_standardised: bool) -> Tally:
    if data.true_curve is None:
        return [0, 0]
    is_covered: dict[str, bool] = {}
    for block in outcome.blocks.separable_effects:
        for curve in block.curves:
            true = data.true_curve(curve.ability, is_standardised) if curve.item.startswith("studied") else 0
            is_inside = bool(((curve.low <= true) & (true <= curve.high)).all())
            is_covered[curve.item] = is_covered.get(curve.item, True) and is_inside
    return _tally(is_covered.values())


def _importances(importance: Importance, items: Iterable[str]) -> Record:
    by_kind: dict[str, dict[str, float | None]] = {"item": {}, "ability": {}, "random": {}}
    for predictor, kind, value in zip(importance.predictors, importance.kinds, importance.values, strict=True):
        by_kind[kind][predictor] = _stored(value)
    return {
        "importance": [by_kind["item"].get(item) for item in items],
        "random_importance": next(iter(by_kind["random"].values()), None),
        "ability_importance": list(by_kind["ability"].values()),
    }


def _score_coverage(variable: VariableOutcome, data: Simulated) -> Tally:
    responses = variable.responses
    by_item = dict(zip(data.truth["item"], data.truth.get("points", ()), strict=False))
    points = exposure_of(responses) * [by_item.get(item, math.nan) for item in responses.items]
    if not np.isfinite(points).all():
        return [0, 0]
    true = {scale: points[items].sum() for scale, items in scales_of(responses).items()}
    found = [(true[impact.scale], impact.score_difference) for impact in impacts_of(variable)]
    return _tally((interval.low or 0) <= total <= (interval.high or 0) for total, interval in found if interval)


def _scored(variable: VariableOutcome, outcome: MethodOutcome, data: Simulated, step: Step) -> Record:
    unfair = dict(zip(data.truth["item"], map(bool, data.truth["unfair"]), strict=True))
    alpha = variable.settings.alpha
    rows = [row for row in outcome.pairwise if row.testable]
    name = f"{outcome.label} {step.label}".strip()
    tallies = _rates(rows, unfair, alpha) | _accuracy(rows, data, unfair, bool(variable.responses.is_binary.all()))
    tallies["band_coverage"] = _band_coverage(outcome, data, variable.responses.ability is None)
    if step.score_difference and outcome is variable.deciding:
        tallies["score_coverage"] = _score_coverage(variable, data)
    record: Record = {
        "failed": outcome.failure is not None,
        "tallies": {key: own for key, own in tallies.items() if own[1]},
    }
    if len(rows) == len({row.item for row in rows}):
        by_item = {row.item: int(_rejects(row, alpha)) for row in rows}
        record["rejected"] = [by_item.get(item) for item in data.truth["item"]]
    if importances := outcome.blocks.importances:
        record |= _importances(importances[-1], data.truth["item"])
    across = [row for row in outcome.rows if row.is_omnibus and row.testable]
    return {name: record} | (
        {f"{name} (all)": {"failed": False, "tallies": _rates(across, unfair, alpha)}} if across else {}
    )


def _drawn(scenario: Scenario | Split, seed: np.random.SeedSequence) -> Simulated:
    if not isinstance(scenario, Split):
        return generate(scenario, seed)
    responses, unfair = split_at_random(scenario, seed)
    answers = responses.answers
    share = np.clip(answers.moments(answers.cell_counts)[0] / answers.top_points, 0.01, 0.99)
    truth = {
        "item": responses.items,
        "unfair": unfair,
        "difficulty": -logit(share),
        "effect": np.where(unfair, np.nan, 0),
    }
    return Simulated(pl.DataFrame(), truth, scenario.reading, responses=responses)


def _responses(data: Simulated, settings: DataSettings) -> Responses:
    return data.responses or read(data.frame, settings)


def _model_fit(data: Simulated) -> Record:
    settings = FitSettings.from_mapping({key: data.settings.get(key) for key in ("items", "factors")}, "model_fit")
    statistics = calibrate(_responses(data, settings).as_one_group(), settings).statistics
    reliability = np.mean([value or 0 for key, value in statistics.items() if key.startswith("reliability")])
    return {
        "cfi": _stored(statistics["cfi"]),
        "rmsea": _stored(statistics["rmsea"]),
        "reliability": _stored(reliability),
    }


@dataclass(frozen=True)
class Job:
    index: int
    cell: Cell
    replicate: int
    seed: int
    model_fit: bool

    def __call__(self) -> Record:
        with progress_to(None), threads(1):
            seed = np.random.SeedSequence(self.seed, spawn_key=(self.index, self.replicate))
            data = _drawn(self.cell.scenario, child_seed(seed, 0))
            methods: Record = {}
            for step in self.cell.steps:
                if self.replicate < step.most_replicates:
                    methods |= self._analysed(data, step, child_seed(seed, 1))
            on_extra = data.truth.get("extra_factor", np.zeros(len(data.truth["item"]), bool))
            return {
                "cell": self.index,
                "replicate": self.replicate,
                "kind": np.where(data.truth["unfair"], "unfair", np.where(on_extra, "extra", "fair")).tolist(),
                "difficulty": np.round(data.truth["difficulty"], 2).tolist(),
                "methods": methods,
                "fit": _model_fit(data) if self.model_fit else {},
            }

    def _analysed(self, data: Simulated, step: Step, seed: np.random.SeedSequence) -> Record:
        try:
            settings = Settings.from_mapping(data.settings | step.settings, "[[analysis]]")
            variable = analyse(_responses(data, settings), settings, seed).variables[0]
        except InputError as error:
            raise InputError(
                f"Condition {self.index + 1} of the study ({self.cell.scenario.changed()}): {error}"
            ) from None
        return {
            name: record
            for outcome in variable.methods
            for name, record in _scored(variable, outcome, data, step).items()
        }
