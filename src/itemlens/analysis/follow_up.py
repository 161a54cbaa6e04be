"""What follows the decisions on one grouping variable: why items differ, and how each behaves in each group."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from itemlens.analysis.chances import Chance, chances_of
from itemlens.analysis.features import Bundle, FeatureEffect, explain_by_features
from itemlens.analysis.item_statistics import ItemStatistic, item_statistics
from itemlens.analysis.options import Option
from itemlens.analysis.outcomes import VariableOutcome
from itemlens.data.evidence import Table
from itemlens.engines.inference import adjust_p_values

Tested = TypeVar("Tested", FeatureEffect, Bundle, Option)


def table_of(rows: Sequence[Any], kind: type) -> Table:
    """From rows of a dataclass."""
    return {field.name: [getattr(row, field.name) for row in rows] for field in fields(kind)}


def _with_q(rows: Sequence[Tested], adjust: str) -> tuple[Tested, ...]:
    if not rows:
        return ()
    q = adjust_p_values(np.array([row.p for row in rows], float), adjust).tolist()
    return tuple(row if row.p is None else replace(row, q=own) for row, own in zip(rows, q, strict=True))


@dataclass(frozen=True)
class FollowUp:
    """Each field is a table. Its p-values are adjusted as one family."""

    features: tuple[FeatureEffect, ...] = ()
    bundles: tuple[Bundle, ...] = ()
    item_statistics: tuple[ItemStatistic, ...] = ()
    options: tuple[Option, ...] = ()
    chances: tuple[Chance, ...] = ()

    @classmethod
    def of(cls, variable: VariableOutcome, options: Sequence[Option]) -> "FollowUp":
        adjust = variable.settings.adjust
        features, bundles = explain_by_features(variable)
        endings = {contrast.anchors.ending for contrast in variable.deciding.contrasts}
        return cls(
            _with_q(features, adjust),
            _with_q(bundles, adjust),
            item_statistics(variable.responses),
            _with_q(options, adjust),
            chances_of(variable.deciding.pairwise, endings <= {"given", "ability"}),
        )

    def tables(self) -> dict[str, Table]:
        return {name: table_of(rows, type(rows[0])) for name, rows in vars(self).items() if rows}
