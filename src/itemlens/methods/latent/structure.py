"""What the items share besides ability, and how far the groups differ on each such thing."""

import numpy as np

from itemlens.data.blocks import SharedFactor
from itemlens.data.evidence import Findings, Table
from itemlens.data.responses import Responses
from itemlens.engines.arrays import divide
from itemlens.engines.inference import z_test
from itemlens.errors import listing
from itemlens.methods.latent.testlet_test import Difference
from itemlens.models.fitted import FittedModel
from itemlens.models.nuisance import Kind, Nuisance
from itemlens.models.omissions import omitted_shares
from itemlens.tuning import TUNING

_UNITS: dict[Kind, str] = {
    "testlet": "logits",
    "wording": "SDs of the factor",
    "agreeing": "SDs of the habit",
    "extremes": "SDs of the habit",
    "careless": "log odds",
    "speeded": "log odds",
    "omitting": "share of items",
}
_TITLES: dict[Kind, str] = {
    "wording": "the direction of the wording",
    "agreeing": "a habit of agreeing",
    "extremes": "a fondness for the ends of the scale",
    "careless": "answering at random",
    "speeded": "guessing on the last items",
    "omitting": "a habit of skipping",
}
_WORTH_SAYING = {"share of items": 0.01, "log odds": 0.2}
"""The least difference that is put into words; 0.1 in other units."""


def title_of(nuisance: Nuisance, items: tuple[str, ...]) -> str:
    if nuisance.kind != "testlet":
        return _TITLES[nuisance.kind]
    first, *_, last = nuisance.items
    is_run = last - first + 1 == len(nuisance.items) > 2
    members = f"{items[first]} to {items[last]}" if is_run else listing([items[item] for item in nuisance.items], 6)
    return nuisance.name or f"the set {members}"


def _skipping_difference(fitted: FittedModel, comparison: int) -> Difference:
    """The difference in the share of items skipped, less what the gap in ability accounts for.

    Within groups, slope = Cov(share, theta) / Var(theta), where Var(theta) is that of the posterior means plus their
    mean squared error.
    """
    responses = fitted.responses
    scores = fitted.person_scores
    both = np.column_stack([omitted_shares(responses)[:, 0], scores.estimate[:, 0]])
    sides = [np.flatnonzero(responses.grouping.codes == label) for label in (0, comparison + 1)]
    shares = [responses.weights[rows] / responses.weights[rows].sum() for rows in sides]
    means = np.array([own @ both[rows] for own, rows in zip(shares, sides, strict=True)])
    rows = np.concatenate(sides)
    side = np.repeat([0, 1], [len(own) for own in sides])
    skipped, ability = (both[rows] - means[side]).T
    share = np.concatenate(shares)
    slope = divide(share @ (skipped * ability), share @ (ability**2 + scores.se[rows, 0] ** 2))
    estimate = float((means[1] - means[0]) @ [1, -slope])
    influence = (2 * side - 1) * share * (skipped - slope * ability)
    variance = influence @ influence
    if responses.design is not None:
        by_person = (influence / responses.weights[rows])[:, None, None]
        variance = responses.design.covariance([(rows, np.zeros(1, int), by_person)], 1, 1)[0, 0, 0]
    se = np.sqrt(variance)
    return Difference(estimate, float(se), float(z_test(np.array(estimate), se, responses.design_df).p))


def habit_differences(fitted: FittedModel) -> list[dict[Nuisance, Difference]]:
    """For each comparison; positive where the focal group has more. A habit that is held equal gets a score test."""
    table = fitted.fit.model.table
    differences: list[dict[Nuisance, Difference]] = [{} for _ in range(fitted.responses.grouping.comparisons)]
    for nuisance in fitted.spec.nuisances:
        if nuisance.kind == "omitting":
            for comparison, own in enumerate(differences):
                own[nuisance] = _skipping_difference(fitted, comparison)
        elif nuisance.habit:
            (estimate,) = fitted.one_step.estimates([table.positions(nuisance.difference).ravel()])
            design = table[nuisance.difference].design if fitted.spec.consensus else fitted.contrasts
            assert design is not None
            loading = fitted.fit.point.vector[table.span.get(nuisance.loading, slice(0))]
            sign = -1.0 if (loading < 0).any() else 1.0  # a factor and its mirror image fit alike
            for own, contrast in zip(differences, design[1:] - design[0], strict=True):
                own[nuisance] = Difference.of(estimate.mapped(sign * contrast[None]), fitted.responses.design_df)
    return differences


def refer_as_wholes(
    findings: Findings, differences: dict[Nuisance, Difference], differing: list[Nuisance], items: tuple[str, ...]
) -> None:
    """An item of a testlet on which the groups differ has the testlet's p, if that is the smaller."""
    for testlet in differing:
        members = list(testlet.items)
        p = differences[testlet].p * len(differences)
        by_testlet = np.array(members)[findings.p[members] > p]
        findings.p[by_testlet] = p
        findings.statistic[by_testlet] = (differences[testlet].estimate / differences[testlet].se) ** 2
        findings.df[by_testlet] = 1
        findings.referred_with[members] = title_of(testlet, items)


def shared_factors(
    responses: Responses, comparison: int, differences: dict[Nuisance, Difference], differing: list[Nuisance]
) -> list[SharedFactor]:
    factors = []
    for nuisance, difference in differences.items():
        unit = _UNITS[nuisance.kind]
        is_clear = difference.p * len(differences) < TUNING.testlet_level
        is_clear &= abs(difference.estimate) >= _WORTH_SAYING.get(unit, 0.1)
        factors.append(
            SharedFactor(
                nuisance.kind,
                title_of(nuisance, responses.items),
                tuple(responses.items[item] for item in nuisance.items),
                responses.grouping.labels[0],
                responses.grouping.labels[comparison + 1],
                *difference,
                unit,
                is_set_aside=nuisance.may_differ or nuisance.kind == "omitting",
                differs=nuisance in differing if nuisance.kind == "testlet" else bool(is_clear),
            )
        )
    return factors


def structure_table(factors: list[SharedFactor]) -> Table:
    columns = ("reference", "focal", "kind", "name", "items", "difference", "se", "p", "unit", "differs")
    table: Table = {column: [getattr(factor, column) for factor in factors] for column in columns}
    return table | {"items": [", ".join(factor.items) for factor in factors]}
