"""Rates over replicates, with Monte Carlo errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from itemlens.data.evidence import Table, stacked
from itemlens.study.plan import Plan
from itemlens.study.replicate import Record

MEASURES = (
    *("false_flag_rate", "power", "adjusted_false_flag_rate", "adjusted_power"),
    *("bias", "coverage", "score_coverage", "band_coverage"),
    *("false_rate_at_001", "false_review_rate", "any_false_review", "any_false_half_sd"),
)


def rate(results: Sequence[Record], measure: str) -> tuple[float, float, int]:
    """The mean over all tests, its standard error, and their number. Tests of one data set count as a cluster."""
    sums, counts = np.array([own["tallies"].get(measure, [0, 0]) for own in results], float).reshape(-1, 2).T
    if not counts.sum():
        return np.nan, np.nan, 0
    mean = sums.sum() / counts.sum()
    used = (counts > 0).sum()
    spread = np.sqrt(((sums - mean * counts) ** 2).sum() * used / (used - 1)) if used > 1 else np.nan
    return mean, spread / counts.sum(), int(counts.sum())


def by_method(records: Sequence[Record]) -> dict[str, list[Record]]:
    methods: dict[str, list[Record]] = {}
    for record in records:
        for name, own in record["methods"].items():
            methods.setdefault(name, []).append(own)
    return methods


def varying_conditions(plan: Plan) -> list[str]:
    conditions = [cell.conditions for cell in plan.cells]
    keys = dict.fromkeys(key for own in conditions for key in own)
    return [key for key in keys if key in ("people", "items") or len({own.get(key) for own in conditions}) > 1]


def _described(plan: Plan, index: int, keys: list[str]) -> dict[str, Any]:
    return {"condition": index + 1} | {key: plan.cells[index].conditions.get(key) for key in keys}


def summary_table(plan: Plan, by_cell: Sequence[Sequence[Record]]) -> Table:
    rows = []
    keys = varying_conditions(plan)
    for index, records in enumerate(by_cell):
        for name, results in by_method(records).items():
            row = _described(plan, index, keys) | {"method": name, "replicates": len(results)}
            row |= {"failed": sum(own["failed"] for own in results)}
            row |= {"fair_tests": rate(results, "false_flag_rate")[2], "unfair_tests": rate(results, "power")[2]}
            for measure in MEASURES:
                row[measure], row[f"{measure}_se"] = np.round(rate(results, measure)[:2], 5) + 0.0
            rows.append({key: [value] for key, value in row.items()})
    return stacked(rows)


def model_fit_table(plan: Plan, by_cell: Sequence[Sequence[Record]]) -> Table:
    rows = []
    keys = varying_conditions(plan)
    for index, records in enumerate(by_cell):
        row = _described(plan, index, keys)
        for name in ("cfi", "rmsea", "reliability"):
            values = [record["fit"][name] for record in records if record["fit"].get(name) is not None] or [np.nan]
            row |= dict(
                zip(
                    (f"{name}_q1", f"{name}_median", f"{name}_q3"),
                    np.quantile(values, [0.25, 0.5, 0.75]).round(4),
                    strict=True,
                )
            )
        rows.append({key: [value] for key, value in row.items()})
    return stacked(rows)
