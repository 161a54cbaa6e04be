"""The default's test of each item: a score test for an anchor and Wald's for any other, in one model."""

import numpy as np

from itemlens.data.evidence import Findings
from itemlens.engines.inference import uniform_or_any
from itemlens.models.effects import Effects


def with_combined_test(findings: Findings) -> Findings:
    """p = min(p of a uniform shift / 0.8, p of all the item's DIF parameters / 0.2)"""
    uniform = findings.uniform
    overall = findings.overall
    findings.p[:] = uniform_or_any(uniform.p, overall.p)
    is_by_overall = findings.p < uniform_or_any(uniform.p, np.ones_like(uniform.p))
    findings.statistic[:] = np.where(is_by_overall, overall.statistic, uniform.statistic)
    findings.df[:] = np.where(is_by_overall, overall.df, uniform.df)
    return findings


def item_findings(effects: Effects) -> tuple[Findings, ...]:
    """For each comparison."""
    return tuple(with_combined_test(effects.findings(comparison)) for comparison in range(len(effects.comparable)))
