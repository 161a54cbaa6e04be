"""Results in plain sentences, with the user's own labels. Every sentence reads the decision in a `Row`."""

import math
from dataclasses import dataclass
from functools import cached_property

from itemlens.analysis.decisions import INCONCLUSIVE, NOT_TESTABLE, REVIEW, Row
from itemlens.analysis.dtf import Impact, impacts_of
from itemlens.analysis.outcomes import VariableOutcome
from itemlens.data.responses import POOLED
from itemlens.errors import counted, listing
from itemlens.io.table import as_number

NOT_PROOF = (
    "A difference at equal ability is not proof of bias. It says that something besides what the test measures affects "
    "the item; only people who know the content can say whether that something is unfair."
)
SHARED_DIF = (
    "An unfairness that most items share looks like a true difference between the groups, and no method can find it."
)


def rough(value: float) -> str:
    """Two decimals, or one significant digit where that would be nothing."""
    return f"{value:.2f}" if abs(value) >= 0.005 or abs(value) < 0.0005 else f"{value:.3f}"


def signed(value: float | None, digits: int = 2) -> str:
    if value is None or not math.isfinite(value):
        return ""
    return f"{value:+.{digits}f}".replace("-", "\N{MINUS SIGN}") if round(value, digits) else f"{0:.{digits}f}"


def span(low: float | None, high: float | None, digits: int = 2) -> str:
    return "" if low is None else f"{signed(low, digits)} to {signed(high, digits)}"


def p_value(p: float | None) -> str:
    return "" if p is None else "<.001" if p < 0.001 else f"{p:.3f}".removeprefix("0")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


@dataclass(frozen=True, eq=False)
class Narrator:
    """The sentences about one grouping variable."""

    variable: VariableOutcome

    @cached_property
    def is_trait(self) -> bool:
        chosen, responses = self.variable.settings.wording, self.variable.responses
        varying = responses.answers.categories[responses.answers.categories > 1]
        return chosen == "trait" if chosen else bool(len(varying)) and varying.min() > 2

    @property
    def measure(self) -> str:
        return "trait level" if self.is_trait else "ability"

    @property
    def at_equal(self) -> str:
        adjusted = self.variable.deciding.method.adjusts and self.variable.responses.covariates is not None
        return f"at equal {self.measure}" + " and covariates" * adjusted

    def name(self, label: str) -> str:
        """A group as a legend shows it. A bare code means little without its column."""
        grouping = self.variable.responses.grouping
        return "all others" if label == POOLED else label if as_number(label) is None else f"{grouping.name} = {label}"

    def group(self, label: str) -> str:
        if self.variable.responses.grouping.values is not None:
            return f"the group with {label}"
        return "the rest" if label == POOLED else f"the {self.name(label)} group"

    @cached_property
    def impacts(self) -> dict[str, Impact]:
        return {impact.focal: impact for impact in impacts_of(self.variable)}

    def points(self, row: Row) -> float | None:
        """What a flagged item is worth, if the model that says so agrees with the row about the direction."""
        own = row.points
        if own is None or not self.variable.deciding.method.adjusts:
            own = self.impacts[row.focal].item_points.get(row.item, own)
        return abs(own) if own is not None and own * (row.effect or 0) > 0 else None

    def _top(self, row: Row) -> int:
        responses = self.variable.responses
        return int(responses.answers.top_points[responses.items.index(row.item)])

    def direction(self, row: Row) -> str:
        """One sentence on whom a flagged item favours, and by how much."""
        if row.is_omnibus or row.higher_for is None:
            return f"{capital(self.at_equal)}, {row.item} does not work the same way in every group."
        higher = self.group(row.higher_for)
        lower = self.group(row.reference if row.higher_for == row.focal else row.focal)
        if row.pattern == "crossing":
            return (
                f"{capital(self.at_equal)}, {row.item} favours {higher} at some levels and {lower} at others, "
                "so the differences partly cancel in the total."
            )
        points, is_binary = self.points(row), self._top(row) == 1
        if is_binary and not self.is_trait:
            claim = f"{row.item} is easier for {higher} than for {lower}"
        else:
            claim = (
                f"{higher} {'endorses' if is_binary else 'scores higher on'} {row.item}{' more often' * is_binary} "
                f"than {lower}"
            )
        amount = ""
        if points is not None and is_binary:
            amount = f", by about {counted(round(100 * points), 'percentage point')}" * (points > 0.005)
        elif points is not None:
            amount = f", by about {rough(points)} points"
        varying = f"; the difference changes with {self.measure}" * (row.pattern == "non-uniform")
        return f"{capital(self.at_equal)}, {claim}{amount}{varying}."

    def worth(self, row: Row) -> str:
        points = None if row.is_omnibus or row.pattern == "crossing" else self.points(row)
        if points is None:
            return ""
        whole = (
            "an average booklet's"
            if self.variable.responses.forms
            else "the scale's"
            if self.is_trait
            else "the test's"
        )
        return f"That is worth about {rough(points)} of {whole} {self.impacts[row.focal].total_points:.0f} points."

    def explain(self, row: Row) -> str:
        pair = "the groups" if row.is_omnibus else f"{self.group(row.focal)} and {self.group(row.reference)}"
        if row.decision == NOT_TESTABLE:
            return f"{row.item} could not be tested between {pair}. {row.note}"
        if row.decision == INCONCLUSIVE:
            reason = row.note if row.too_few else "No difference was found, but a large one cannot be ruled out."
            return f"The data cannot say whether {row.item} works the same way for {pair}. {reason}"
        if not row.flagged:
            return (
                f"{row.item} shows no sign of working differently for {pair} {self.at_equal}. "
                "The data rule out a large difference."
            )
        verdict = (
            f"The difference is {row.size}, so the item needs review."
            if row.decision == REVIEW
            else "The difference is real but too small to need review."
        )
        return " ".join(filter(None, [self.direction(row), self.worth(row), verdict]))

    @cached_property
    def small_groups(self) -> list[str]:
        """The groups too small to say anything about, unless all are."""
        rows = self.variable.deciding.pairwise
        large = {row.focal for row in rows if row.testable and not row.too_few}
        return list(dict.fromkeys(row.focal for row in rows if large and row.focal not in large))

    def items_with(self, decision: str) -> list[str]:
        """Items by their most pressing decision in any comparison."""
        order, worst = [REVIEW, INCONCLUSIVE, NOT_TESTABLE], dict[str, int]()
        rows = [row for row in self.variable.deciding.pairwise if row.focal not in self.small_groups]
        for row in [*self.variable.to_review, *rows]:
            worst[row.item] = min(worst.get(row.item, 3), order.index(row.decision) if row.decision in order else 3)
        return [item for item, rank in worst.items() if rank == order.index(decision)]

    def headline(self) -> str:
        review, total = self.items_with(REVIEW), len(self.variable.responses.items)
        if review:
            return (
                f"{len(review):,} of {counted(total, 'item')} {'needs' if len(review) == 1 else 'need'} review: "
                f"{listing(review)}."
            )
        unsure = len(self.items_with(INCONCLUSIVE)) + len(self.items_with(NOT_TESTABLE))
        if unsure == total:
            return "No item could be cleared or flagged with these data."
        return f"None of the {counted(total, 'item')} was found to need review."

    def remainder(self) -> str:
        """What became of the items that are not for review."""
        unsure, untested = len(self.items_with(INCONCLUSIVE)), len(self.items_with(NOT_TESTABLE))
        passed = len(self.variable.responses.items) - len(self.items_with(REVIEW)) - unsure - untested
        parts = [f"{counted(passed, 'item')} passed"] * bool(passed)
        parts += [f"for {counted(unsure, 'item')} the data are too few to rule out a large difference"] * bool(unsure)
        parts += [f"{counted(untested, 'item')} could not be tested"] * bool(untested)
        parts += [f"nothing can be said about {listing(map(self.name, self.small_groups))}"] * bool(self.small_groups)
        return capital("; ".join(parts)) + "." if parts else ""

    def consequences(self, impact: Impact) -> list[str]:
        focal, reference, difference = self.group(impact.focal), self.group(impact.reference), impact.score_difference
        if difference is None or impact.gap_with_flagged is None or impact.gap_without_flagged is None:
            return [f"The effect on scores of {focal} could not be estimated. {impact.note}"]
        out_of = f"out of {impact.total_points:.0f}"
        if impact.flagged_items:
            verb = "adds" if impact.flagged_items == 1 else "add"
            gain = (
                f"{verb} {rough(difference.estimate)} points to"
                if difference.estimate >= 0
                else f"{'takes' if verb == 'adds' else 'take'} {rough(-difference.estimate)} points from"
            )
            subject = (
                "the flagged item"
                if impact.flagged_items == 1
                else f"the {impact.flagged_items} flagged items together"
            )
            sentences = [
                f"At equal {self.measure}, {subject} {gain} the total of {focal}, {out_of}, compared with {reference}."
            ]
        else:
            sentences = [
                f"With no item flagged, the totals of {focal} and {reference} show no difference at equal "
                f"{self.measure}."
            ]
        sentences.append(
            f"Allowing for items that may have been missed, the 95% interval of the difference in totals is "
            f"{span(difference.low, difference.high)} points{f', {out_of}' * (not impact.flagged_items)}."
        )
        counting, without = impact.gap_with_flagged.estimate, impact.gap_without_flagged.estimate

        def side(gap: float) -> str:
            return f"{abs(gap):.2f} standard deviations {'above' if gap >= 0 else 'below'}"

        leaving_out = f" with the flagged items counted, and {side(without)} without them" * bool(impact.flagged_items)
        sentences.append(f"On average, {focal} stands {side(counting)} {reference}{leaving_out}.")
        for who, rate in ((focal, impact.pass_focal), (reference, impact.pass_reference)):
            if rate is not None:
                mended = (
                    f"; it would be {rate.now + rate.change.estimate:.1%} if the flagged items worked alike for all"
                    * bool(impact.flagged_items)
                )
                sentences.append(
                    f"The share of {who} that reaches {self.variable.settings.cut_score:g} is {rate.now:.1%}{mended}."
                )
        return sentences
