"""What is to be done with each item: from a committee's decisions, or from the analysis's own findings."""

from collections.abc import Sequence
from dataclasses import dataclass

from itemlens.analysis.decisions import REVIEW, Row
from itemlens.analysis.review import Review
from itemlens.io.verdicts import Verdict
from itemlens.models.spec import FEWEST_ITEMS


@dataclass(frozen=True)
class Split:
    """An item that gets its own parameters in some groups."""

    item: str
    variable: str
    label: str | None = None
    """Default: in every group."""


@dataclass(frozen=True)
class Plan:
    removed: frozenset[str] = frozenset()
    splits: tuple[Split, ...] = ()
    named_references: frozenset[str] = frozenset()
    """The variables whose reference group the user chose. Its version of the test keeps the cut score."""

    @classmethod
    def decided(cls, verdicts: Sequence[Verdict], named_references: frozenset[str]) -> "Plan":
        """An item that is removed for one variable is removed for everyone."""
        removed = frozenset(verdict.item for verdict in verdicts if verdict.decision == "remove")
        splits = [
            Split(verdict.item, verdict.variable)
            for verdict in verdicts
            if verdict.decision == "split" and verdict.item not in removed
        ]
        return cls(removed, tuple(splits), named_references)

    @classmethod
    def found(cls, review: Review) -> "Plan":
        """Split the items under review, and those with smaller DIF that were no anchors: small DIF adds up."""
        if not review.variables:
            return cls()
        splits = []
        for variable in review.variables:
            pairs = [row for row in variable.deciding.pairwise if row.flagged and not row.too_few]
            splits += [Split(row.item, row.variable, row.focal) for row in pairs if _is_unfair(row)]
            splits += [Split(row.item, row.variable) for row in variable.to_review if row.is_omnibus]
        varying = {item for item, count in zip(review.data.items, review.data.categories, strict=True) if count > 1}
        scales = [varying.intersection(scale.items) for scale in review.variables[0].scales]
        modelled = {item for items in scales if len(items) >= FEWEST_ITEMS for item in items}
        return cls(splits=tuple(split for split in splits if split.item in modelled))

    def mends(self, row: Row) -> bool:
        """Whether the row's DIF no longer counts towards anyone's score."""
        return row.item in self.removed or any(
            (split.item, split.variable) == (row.item, row.variable) and split.label in (None, row.focal)
            for split in self.splits
        )


def _is_unfair(row: Row) -> bool:
    return row.decision == REVIEW or not row.anchor
