"""Spot a code for "don't know" that passes for the end of a scale, by how those who gave it answer other items."""

import numpy as np

from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, divide
from itemlens.engines.correlations import oriented_correlations

_SURE = 4.0
_LEAST_LEAN = 0.1
"""In points an answer. An item whose choosers lean less than this has too little in common with the rest to judge."""
_MIDDLING = 0.25
_FOND_OF_ENDS = 0.2
"""People who use the opposite end this much more often than others have a style of answering, and are not unsure."""


def _habits(answers: Answers, runs_up: Array, is_end: Array, is_opposite: Array) -> tuple[Array, Array]:
    """For the people in each cell, how far their other answers are from the usual: on the low side, on the high side,
    in the use of the opposite end, and in agreeing with items of either wording. Gives (4, cells) means, and the
    variances of the first two.

    Answers at the tested end do not count, since the same code may stand at the end of every item.
    """
    item, counted = answers.item_of_cell, 1.0 * ~is_end
    people = answers.cell_counts * counted
    agreeing = answers.points - answers.moments(people)[0][item]
    centred = np.where(runs_up[item], agreeing, -agreeing)
    opposite = is_opposite / max(people @ is_opposite / people.sum(), 1e-9)
    values = np.array([np.maximum(-centred, 0), np.maximum(centred, 0), opposite, agreeing])
    usual = divide(answers.by_item(values * people, -1), answers.by_item(people))
    own = np.vstack([values - usual[:, item], np.ones(len(item))]) * counted
    by_person = answers.person_sums(own.T)
    # The mean is over answers: people at a true end have few that count, and a total would make them middling.
    *sums, others = answers.cell_sums(by_person).T - answers.cell_counts * own
    spread = by_person[:, :2].var(axis=0) / max(by_person[:, -1].mean(), 1)
    return divide(sums, others), divide(spread[:, None], others, np.inf)


def misplaced_end(answers: Answers) -> tuple[int, int] | None:
    """An item and its lowest or highest category, where those who chose it are plainly not the lowest or highest."""
    if answers.categories.max() < 3 or answers.items < 3:
        return None
    items, runs_up = np.flatnonzero(answers.categories > 2), oriented_correlations(answers) >= 0
    lowest, highest = answers.first_cell[items], answers.first_cell[items + 1] - 1
    for is_top, cells in ((True, [lowest, highest - 1, highest]), (False, [highest, lowest + 1, lowest])):
        is_opposite, _, is_end = (np.isin(np.arange(len(answers.points)), own) for own in cells)
        means, variances = _habits(answers, runs_up, is_end, is_opposite)
        # Towards a true end, people answer ever less on the other side of the scale.
        other_side = np.where(runs_up[items] == is_top, 0, 1)
        straying, errors = means[other_side, cells], variances[other_side, cells]
        fall, step = divide(np.diff(straying, axis=0), np.sqrt(errors[1:] + errors[:-1]))
        _, next_lean, end_lean = means[1 - other_side, cells] - straying
        end_lean = np.maximum(end_lean, means[3, cells[2]] * (1 if is_top else -1))
        is_middling = (next_lean > _LEAST_LEAN) & (end_lean < _MIDDLING * next_lean)
        is_misplaced = (fall < -_SURE) & (step > _SURE) & is_middling & (means[2, cells[2]] < _FOND_OF_ENDS)
        if is_misplaced.any():
            return int(items[is_misplaced][0]), int(answers.category_of_cell[cells[2][is_misplaced][0]])
    return None
