"""Sentences and figures on which variable carries an item's DIF, and on the lasso's path."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itemlens.analysis.decisions import NOT_TESTABLE, PASS, REVIEW, Row
from itemlens.analysis.joint import Interaction, Pair
from itemlens.analysis.review import Review
from itemlens.data.blocks import LassoPath
from itemlens.errors import counted, listing
from itemlens.report.figures import draw_intervals, legend_above, rows_canvas
from itemlens.report.style import BLUE, FAINT, GREY, INK, Plot, canvas, look, short, styled
from itemlens.report.wording import capital, signed

_MOST_ROWS = 40
_MOST_NAMED_LINES = 12
_ALONE = {"color": GREY, "marker": "o", "markerfacecolor": "white"}
_ADJUSTED = {"color": BLUE, "marker": "s"}


def _names(pairs: list[Pair]) -> list[str]:
    return list(dict.fromkeys(pair.alone.variable for pair in pairs))


def _largest(pairs: list[Pair], variable: str) -> Pair:
    return max((pair for pair in pairs if pair.alone.variable == variable), key=lambda pair: pair.alone.magnitude)


def _change(pair: Pair) -> str:
    return f"from {signed(pair.alone.effect)} to {signed(pair.adjusted.effect)}"


def _sentence(item: str, pairs: list[Pair]) -> str:
    """`pairs` are those that need review, alone or adjusted."""
    carriers = _names([pair for pair in pairs if pair.adjusted.decision == REVIEW])
    others = [_largest(pairs, name) for name in _names(pairs) if name not in carriers]
    parts = []
    if carriers:
        verb = "carries the DIF" if len(carriers) == 1 else "each carry DIF of their own"
        parts.append(f"{listing(carriers)} {verb}.")
    for pair in others:
        name = pair.alone.variable
        if pair.adjusted.decision == NOT_TESTABLE:
            parts.append(pair.adjusted.note or f"{name} could not be tested beside the others.")
        elif pair.adjusted.decision == PASS:
            parts.append(f"With the others held equal, the effect of {name} goes {_change(pair)}, and passes.")
        else:
            parts.append(f"With the others held equal, the effect of {name} goes {_change(pair)}, too unsure to clear.")
    return f"{item}: {' '.join(dict.fromkeys(parts))}"


@dataclass(frozen=True, eq=False)
class JointStory:
    review: Review

    @cached_property
    def _by_item(self) -> dict[str, list[Pair]]:
        """The pairs that need review either way, the item with the largest first."""
        pressing = [pair for pair in self.review.joint.pairs if REVIEW in (pair.alone.decision, pair.adjusted.decision)]
        by_item: dict[str, list[Pair]] = {}
        for pair in sorted(pressing, key=lambda pair: -max(pair.alone.magnitude, pair.adjusted.magnitude)):
            by_item.setdefault(pair.alone.item, []).append(pair)
        return by_item

    @property
    def pairs(self) -> list[Pair]:
        return [pair for pairs in self._by_item.values() for pair in pairs]

    def headline(self) -> str:
        if not self.pairs:
            return "No item needs review by any variable, alone or with the others held equal."
        cleared = sum(pair.alone.decision == REVIEW and pair.adjusted.decision == PASS for pair in self.pairs)
        kept = sum(pair.adjusted.decision == REVIEW for pair in self.pairs)
        return f"With the other variables held equal, {counted(kept, 'finding')} stood and {cleared:,} fell away."

    def sentences(self) -> list[str]:
        """First for the items on which holding the others equal changes a decision."""
        by_item = sorted(
            self._by_item.items(), key=lambda own: all(p.alone.decision == p.adjusted.decision for p in own[1])
        )
        return [_sentence(item, pairs) for item, pairs in by_item]

    def basis(self) -> str:
        if self.review.joint.decides:
            return "The decisions hold the other variables equal. Item curves and effects on totals do not."
        return "The decisions take each variable alone. With --joint they hold the others equal."

    @property
    def interactions(self) -> list[Interaction]:
        return [own for own in self.review.joint.interactions if own.q < self.review.alpha]

    def interaction_sentences(self) -> list[str]:
        sentences = []
        for name in dict.fromkeys(own.variable for own in self.review.joint.interactions):
            items = listing(own.item for own in self.interactions if own.variable == name) or "no item"
            sentences.append(f"The DIF by {name} goes beyond that of {listing(name.split('*'))} apart for {items}.")
        return sentences

    def figures(self) -> Iterator[Plot]:
        """One for each scale of effects."""
        by_scale: dict[str, list[Pair]] = {}
        for pair in self.pairs[:_MOST_ROWS]:
            by_scale.setdefault(pair.alone.effect_scale or pair.adjusted.effect_scale or "", []).append(pair)
        return (self._figure(pairs, scale) for scale, pairs in by_scale.items())

    def label(self, row: Row) -> str:
        groups = next(variable.groups for variable in self.review.variables if variable.name == row.variable)
        return row.variable if groups.is_continuous else f"{row.variable} = {row.focal}"

    @styled()
    def _figure(self, pairs: list[Pair], scale: str) -> Plot:
        figure, axes = rows_canvas([f"{pair.alone.item}, {self.label(pair.alone)}" for pair in pairs])
        axes.axvline(0, color=INK, linewidth=0.8)
        handles = []
        for side, offset, style in (("alone", -0.17, _ALONE), ("adjusted", 0.17, _ADJUSTED)):
            rows = [getattr(pair, side) for pair in pairs]
            values = np.array([(row.effect, row.ci_low, row.ci_high) for row in rows], float)
            handles.append(draw_intervals(axes, np.arange(len(rows)) + offset, values, style))
        legend_above(axes, handles, ["alone", "others held equal"])
        axes.set_xlabel(f"{capital(scale)}, with 95% interval")
        return figure


def lasso_paths(review: Review) -> list[LassoPath]:
    return [
        path for variable in review.variables for outcome in variable.methods for path in outcome.blocks.lasso_paths
    ]


def path_sentence(path: LassoPath) -> str:
    kept = [own for own in path.effects if own.values[path.chosen]]
    named = listing((f"{own.item} by {own.covariate} ({own.parameter})" for own in kept), _MOST_NAMED_LINES)
    count = counted(len(kept), "effect") if kept else "no effect"
    return f"At a penalty of {path.tau[path.chosen]:.3g}, the lasso keeps {count}{': ' if kept else ''}{named}."


@styled()
def path_figure(path: LassoPath) -> Plot:
    figure, axes = canvas(3.4, left=0.7, right=1.75)
    axes.axhline(0, color=INK, linewidth=0.8)
    named = [own for own in path.effects if own.values[path.chosen]]
    named = sorted(named, key=lambda own: -abs(own.values[path.chosen]))[:_MOST_NAMED_LINES]
    for own in path.effects:
        if own not in named:
            axes.plot(path.tau, own.values, color=FAINT, linewidth=0.8)
    for series, own in enumerate(sorted(named, key=lambda own: -own.values[-1])):
        label = f"{short(own.item, 12)}, {short(own.covariate, 12)}{' (slope)' if own.parameter == 'slope' else ''}"
        axes.plot(path.tau, own.values, markevery=[path.chosen], markersize=4, label=f" {label}", **look(series))
    axes.axvline(path.tau[path.chosen], color=GREY, linestyle="--", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    axes.invert_xaxis()
    axes.set(xlabel="Penalty; the dashed line is the chosen one", ylabel="Logits for each SD of the variable")
    if named:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7.5)
    return figure
