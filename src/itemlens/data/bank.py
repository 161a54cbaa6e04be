"""An item bank: parameters that are known, and not estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from itemlens.engines.links import Family

NORMAL_METRIC = 1.7
"""The D that brings a logistic curve close to the normal ogive."""


@dataclass(frozen=True)
class BankItem:
    family: Family
    slope: float
    """D x a."""
    difficulties: tuple[float, ...]
    """b, or a graded item's thresholds, or a partial credit item's steps."""
    guessing: float = 0.0
    people: float = np.inf
    """On whom it was calibrated, if that is known."""
    lowest: float | None = None
    """The score of its lowest category, if that is known."""

    @property
    def categories(self) -> int:
        return len(self.difficulties) + 1

    @property
    def is_in_order(self) -> bool:
        """Whether its difficulties could be the thresholds of a graded item."""
        return bool((self.slope * np.diff(self.difficulties) > 0).all())


@dataclass(frozen=True, eq=False)
class Bank:
    items: Mapping[str, BankItem]
    """Under the data's spelling of their names."""
    metric: float = 1.0
    """The D that the slopes include."""
    has_common_slope: bool = False
    """Whether it is a Rasch or one-parameter bank."""

    def on_metric(self, metric: float) -> "Bank":
        items = {name: replace(item, slope=item.slope * metric / self.metric) for name, item in self.items.items()}
        return replace(self, items=items, metric=metric)

    def with_ordered_items_as(self, family: Family) -> "Bank":
        def changed(item: BankItem) -> BankItem:
            return replace(item, family=family) if item.categories > 2 and item.is_in_order else item

        return replace(self, items={name: changed(item) for name, item in self.items.items()})
