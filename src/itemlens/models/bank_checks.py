"""Refuse a bank that has been misread, before its every item is reported as having drifted."""

from dataclasses import replace

import numpy as np

from itemlens.data.bank import NORMAL_METRIC, Bank
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.irt.maximise import Fit
from itemlens.errors import InputError, counted, listing
from itemlens.models.bank import bank_of, draft_on_bank, in_bank, with_declared_categories
from itemlens.models.spec import PLAIN
from itemlens.models.store import Store
from itemlens.tuning import TUNING

_DECISIVE = 10.0
"""A gain in log-likelihood. By Markov's inequality, a wrong reading gains this much once in e^10 = 22,000 times."""
_MISSED_PEOPLE = 20.0
"""A category that this many should have chosen is empty by chance once in e^20 times."""


def _cell_counts(fit: Fit) -> tuple[Array, Array]:
    """(cells,) the people in each category, and how many the model expects there, given their abilities."""
    answers = fit.sample.answers
    cells = len(answers.points)
    counts = fit.point.counts[:, :cells]
    people = answers.by_item(counts, 1)[:, answers.item_of_cell]
    return counts.sum(axis=(0, 2)), (people * np.exp(fit.point.table[:, :cells])).sum(axis=(0, 2))


def _misfit(fit: Fit) -> float:
    """The sum of the items' chi-squares without the worst quarter, so that a few that drifted far decide nothing."""
    answers = fit.sample.answers
    observed, expected = _cell_counts(fit)
    squares = np.sort(answers.by_item(divide((observed - expected) ** 2, np.maximum(expected, 0))))
    return float(squares[: len(squares) - len(squares) // 4].sum())


def _other_readings(bank: Bank) -> dict[str, Bank]:
    """By what to tell the user if it proves right."""
    other = NORMAL_METRIC if bank.metric == 1 else 1.0
    metric = (
        f"The bank was read with D = {bank.metric:g}, but the answers fit D = {other:g} far better: its slopes seem to "
        f"be on the {'logistic' if other == 1 else 'normal'} metric. Give --bank-metric {other:g}."
    )
    readings = {metric: bank.on_metric(other)}
    ordered = {item.family for item in bank.items.values() if item.categories > 2}
    if len(ordered) == 1:
        (family,) = ordered
        rival = bank.with_ordered_items_as("gpcm" if family == "graded" else "graded")
        name = "gpcm" if family == "graded" else "graded"
        model = (
            f"The bank's ordered items were read as {family}, but the answers fit {name} far better. "
            f"Give the bank a column model that says {name} for them."
        )
        readings[model] = rival
    return readings


def _sample_of(whole: Responses) -> Responses:
    """A few thousand people, as one group."""
    step = max(whole.people // TUNING.draft_rows, 1)
    return replace(whole.as_one_group(), choices=None).take(np.arange(whole.people) % step == 0)


def _refuse_missing_categories(whole: Responses, draft: Fit) -> None:
    if all(item.categories == 2 for item in bank_of(whole).items.values()):
        return
    declared = with_declared_categories(whole)
    answers = declared.answers
    expected = _cell_counts(draft)[1] * declared.people / draft.sample.weights.sum()
    is_ordered = (in_bank(declared) & ~declared.is_binary)[answers.item_of_cell]
    missed = np.flatnonzero(is_ordered & (answers.cell_counts == 0) & (expected > _MISSED_PEOPLE))
    if len(missed):
        cell = missed[expected[missed].argmax()]
        item = answers.item_of_cell[cell]
        names = dict.fromkeys(declared.items[own] for own in answers.item_of_cell[missed])
        raise InputError(
            f"The categories of {listing(names)} disagree with the bank's. It gives {declared.items[item]} "
            f"{answers.categories[item]}, and expects about {counted(expected[cell], 'person', 'people')} to score "
            f"{declared.worth[cell]:g}, but nobody did. Score the answers as the bank does, with --recode or --levels; "
            "or take these items out of the bank, to have them calibrated anew."
        )


def check_bank(whole: Responses) -> None:
    """Raises InputError if another reading of the bank fits the answers decisively better, and for most items."""
    bank = bank_of(whole)
    whole = whole.select(in_bank(whole) | (whole.answers.categories > 1))
    responses = _sample_of(whole)
    store = Store()
    draft = draft_on_bank(store, responses, PLAIN, bank)
    _refuse_missing_categories(whole, draft)
    rivals = {advice: draft_on_bank(store, responses, PLAIN, own) for advice, own in _other_readings(bank).items()}
    advice, rival = max(rivals.items(), key=lambda entry: entry[1].point.log_likelihood)
    if rival.point.log_likelihood > draft.point.log_likelihood + _DECISIVE and _misfit(rival) < _misfit(draft):
        raise InputError(advice)
