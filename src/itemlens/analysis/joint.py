"""Which variable carries an item's DIF: each effect alone, beside the same effect with the others held equal."""

from collections import Counter
from dataclasses import dataclass, fields

import numpy as np

from itemlens.analysis.decisions import REVIEW, Row
from itemlens.analysis.outcomes import Analysis, MethodOutcome
from itemlens.data.evidence import Table
from itemlens.engines.inference import adjust_p_values
from itemlens.errors import ItemlensError
from itemlens.methods.base import Method
from itemlens.methods.joint.crossing import interaction_tests
from itemlens.methods.joint.held_equal import background_of
from itemlens.methods.latent.method import Latent
from itemlens.methods.observed_score.logistic import Logistic

_COLUMNS = ("effect", "se", "ci_low", "ci_high", "p", "q", "size", "decision")


@dataclass(frozen=True)
class Pair:
    """One item and comparison."""

    alone: Row
    adjusted: Row


@dataclass(frozen=True)
class Interaction:
    """Whether an item's DIF by a*b goes beyond the sum of that by a and that by b."""

    variable: str
    item: str
    logits: float
    """Four times the largest departure from that sum, which for two by two is the difference of the differences."""
    statistic: float
    df: float
    p: float
    q: float


@dataclass(frozen=True)
class JointReview:
    decides: bool = False
    """Whether the decisions hold the other variables equal."""
    pairs: tuple[Pair, ...] = ()
    interactions: tuple[Interaction, ...] = ()
    notes: tuple[str, ...] = ()

    def tables(self) -> dict[str, Table]:
        tables: dict[str, Table] = {}
        if self.pairs:
            keys = ("item", "variable", "reference", "focal", "method", "effect_scale")
            joint: Table = {key: [getattr(pair.alone, key) for pair in self.pairs] for key in keys}
            for side in ("alone", "adjusted"):
                rows = [getattr(pair, side) for pair in self.pairs]
                joint |= {f"{column}_{side}": [getattr(row, column) for row in rows] for column in _COLUMNS}
            tables["joint"] = joint | {"note": [pair.adjusted.note for pair in self.pairs]}
        if self.interactions:
            names = [column.name for column in fields(Interaction)]
            tables["interaction"] = {name: [getattr(own, name) for own in self.interactions] for name in names}
        return tables


def _is_flagged_twice(outcomes: list[MethodOutcome]) -> bool:
    by_variable = [{row.item for row in outcome.rows if row.flagged} for outcome in outcomes]
    counts = Counter(item for items in by_variable for item in items)
    return any(counts[row.item] > 1 for outcome in outcomes for row in outcome.rows if row.decision == REVIEW)


def _adjusting(analysis: Analysis) -> Method:
    """The deciding method if it can test a variable both ways, and otherwise the nearest that can."""
    method = analysis.variables[0].deciding.method
    if isinstance(method, Latent):
        return Latent(curves=method.curves)
    if isinstance(method, Logistic) or (method.adjusts and analysis.settings.joint):
        return method
    return Latent() if analysis.responses.ability is None else Logistic()


def _pairs(analysis: Analysis, decides: bool) -> tuple[tuple[Pair, ...], tuple[str, ...]]:
    method = _adjusting(analysis)
    deciding = [variable.deciding for variable in analysis.variables]
    is_same = all(outcome.method == method for outcome in deciding)
    alone = deciding if is_same and not decides else analysis.retest(method, False)
    is_adjusted = decides and all(outcome.method.adjusts for outcome in deciding)
    adjusted = deciding if is_adjusted else analysis.retest(method, True)
    pairs = [
        Pair(*rows)
        for first, second in zip(alone, adjusted, strict=True)
        for rows in zip(first.pairwise, second.pairwise, strict=True)
    ]
    return tuple(pairs), tuple(dict.fromkeys(outcome.failure for outcome in adjusted if outcome.failure))


def _interactions(analysis: Analysis, decides: bool) -> list[Interaction]:
    run = analysis.run
    method = _adjusting(analysis)
    if run.background is None or not isinstance(method, Latent):
        return []
    found = []
    for view in run.background.views:
        if view.grouping.crossed:
            tests = interaction_tests(run.store, view, background_of(view, run, decides), method)
            q = adjust_p_values(np.array([test.p for test in tests]), analysis.settings.adjust)
            found += [Interaction(view.grouping.name, *test, own) for test, own in zip(tests, q.tolist(), strict=True)]
    return found


def joint_review(analysis: Analysis) -> JointReview:
    """With --joint, or unasked where an item that needs review is flagged under two variables."""
    deciding = [variable.deciding for variable in analysis.variables]
    if not deciding or analysis.responses.bank:
        return JointReview()
    decides = analysis.settings.joint or deciding[0].method.is_always_joint
    pairs: tuple[Pair, ...] = ()
    notes: tuple[str, ...] = ()
    interactions = []
    try:
        if len(deciding) > 1 and (decides or _is_flagged_twice(deciding)):
            pairs, notes = _pairs(analysis, decides)
        interactions = _interactions(analysis, decides)
    except ItemlensError as error:  # the decisions stand without it
        notes += (f"The variables could not be analysed together. {error}",)
    return JointReview(decides and len(deciding) > 1, pairs, tuple(interactions), notes)
