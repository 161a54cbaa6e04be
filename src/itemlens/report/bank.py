"""What is said about drift from the bank."""

import polars as pl

from itemlens.analysis.linking import BankReview, Constants, ItemDrift
from itemlens.analysis.review import Review
from itemlens.errors import counted, listing
from itemlens.report.tables import frame
from itemlens.report.wording import signed

_MOST_SENTENCES = 3
_MOST_ROWS = 500


class BankNarrator:
    """The sentences and the tables of a review that has a bank."""

    def __init__(self, review: Review) -> None:
        assert review.bank is not None
        self.review = review
        self.bank: BankReview = review.bank
        self._rows = {row.item: row for row in self.bank.rows}
        self._items = {own.item: own for own in self.bank.items}

    def headline(self) -> str:
        tested = [row for row in self.bank.rows if row.testable and not row.too_few]
        if not tested:
            return "No item was answered by enough people to be tested for drift from the bank."
        if not (moved := [row.item for row in self.bank.to_review]):
            return f"None of {counted(len(tested), 'item')} was found to have drifted enough to need review."
        verb = "has" if len(moved) == 1 else "have"
        return f"{len(moved):,} of {counted(len(tested), 'item')} {verb} drifted from the bank: {listing(moved)}."

    def about(self, item: str) -> str:
        row = self._rows[item]
        drift = self._items[item]
        if not row.testable or row.too_few or drift.displacement is None:
            return f"{item} could not be tested for drift. {row.note}"
        if row.decision == "inconclusive":
            return f"No drift was found in {item}, but a large one cannot be ruled out."
        if not row.flagged:
            return f"{item} shows no sign of drift from the bank."
        if row.pattern == "crossing":
            return f"{item} no longer discriminates as the bank says. The drift is {row.size}."
        lower, higher = ("scored lower", "scored higher") if self.review.is_trait else ("harder", "easier")
        claim = f"{item} is {higher if (row.effect or 0) > 0 else lower} than the bank says"
        return f"{claim}, by {abs(drift.displacement):.2f} on its scale. The drift is {row.size}."

    def _on_the_link(self, everything: Constants, stable: Constants) -> list[str]:
        has_drift = stable.items < everything.items
        link = (
            f"On the bank's scale these people have a mean of {signed(stable.B)} and an SD of {stable.A:.2f} "
            f"(Stocking-Lord; linking errors {stable.B_se:.2f} and {stable.A_se:.2f})"
        )
        if has_drift:
            link += f"; with the drifted items in the link, {signed(everything.B)} and {everything.A:.2f}"
        if stable.cut_score is None:
            return [f"{link}."]
        cut = (
            f"The standard that a total of {self.review.cut_score:g} set in the bank now takes {stable.cut_score:.1f} "
            f"(linking error {stable.cut_score_se:.2f})"
        )
        if has_drift:
            cut += f"; with the drifted items in the link, {everything.cut_score:.1f}"
        return [f"{link}.", f"{cut}."]

    def sentences(self) -> list[str]:
        sentences = [self.about(row.item) for row in self.bank.to_review[:_MOST_SENTENCES]]
        if small := [row.item for row in self.bank.rows if row.flagged and row.decision == "pass"]:
            sentences.append(f"Drift that is real but too small to need review: {listing(small)}.")
        if unsure := sum(row.decision == "inconclusive" for row in self.bank.rows):
            sentences.append(f"For {counted(unsure, 'item')} the data are too few to rule out a large drift.")
        tested = len(self.bank.having("stable")) + len(self.bank.having("drifted"))
        if sum(row.testable and not row.anchor for row in self.bank.rows) >= max(tested // 2, 2):
            sentences.append(
                "Half of the items or more may have moved, if only a little, so the link is uncertain. Check that this "
                "is their bank, and give any that you know to be stable as --anchor."
            )
        if self.review.variables and self.bank.to_review:
            sentences.append("Drift is measured in all groups together. What the groups share of it is not DIF.")
        links = [own for own in self.bank.constants if own.method == "stocking-lord"]
        if len(links) == 2:
            sentences += self._on_the_link(*links)
        if new := self.bank.having("new"):
            sentences.append(f"Calibrated onto the bank, in new_items.csv: {listing(own.item for own in new)}.")
        return sentences

    def constants_table(self) -> pl.DataFrame:
        return self._part("constants", Constants)

    def items_table(self) -> pl.DataFrame:
        """The items that moved most come first."""
        table = self._part("item", ItemDrift, "q", "decision")
        return table.sort(pl.col("displacement").abs(), descending=True, nulls_last=True).head(_MOST_ROWS)

    def _part(self, kind: str, fields: type, *more: str) -> pl.DataFrame:
        return frame(self.bank.tables()["linking"]).filter(kind=kind).select(*fields.__annotations__, *more)
