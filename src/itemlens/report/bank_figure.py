"""The picture of drift from the bank."""

import numpy as np

from itemlens.analysis.linking import BankReview
from itemlens.engines.inference import critical_value
from itemlens.report.figures import legend_above
from itemlens.report.style import BLUE, GREY, ORANGE, Plot, canvas, short, styled

_MOST_NAMED = 12
_MOST_BARS = 250


@styled()
def drift_figure(bank: BankReview) -> Plot:
    """Old against new difficulties."""
    figure, axes = canvas(4.2, top=0.4)
    by_name = {own.item: own for own in bank.items}
    shown = [by_name[row.item] for row in bank.rows if row.effect is not None and not row.too_few]
    handles = []
    for status, colour, marker in (("stable", BLUE, "o"), ("drifted", ORANGE, "^")):
        chosen = [own for own in shown if own.status == status]
        old, new, se = np.reshape(
            np.array([(own.bank_difficulty, own.difficulty, own.displacement_se) for own in chosen], float), (-1, 3)
        ).T
        is_many = len(chosen) > _MOST_BARS
        if not is_many:
            axes.vlines(
                old, new - critical_value() * se, new + critical_value() * se, color=colour, linewidth=0.8, alpha=0.6
            )
        handles += axes.plot(old, new, marker, color=colour, markersize=2 if is_many else 4.5)
    for row in bank.to_review[:_MOST_NAMED]:
        own = by_name[row.item]
        place = (own.bank_difficulty, own.difficulty)
        axes.annotate(short(own.item, 14), place, (5, -3), textcoords="offset points", fontsize=8)
    middle = float(np.median([own.bank_difficulty or 0 for own in shown] or [0]))
    handles.append(axes.axline((middle, middle), slope=1, color=GREY, linewidth=0.8, linestyle="--", zorder=0))
    legend_above(axes, handles, ["stable", "drifted", "no change"], 3)
    axes.set(xlabel="Difficulty in the bank", ylabel="Difficulty now, on the bank's scale")
    return figure
