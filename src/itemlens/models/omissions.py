"""A propensity to omit, as predictors of ability (Rose, von Davier and Nagengast, 2017).

If skipping depends on ability and on a propensity of the person's own, then given the blanks R,

    f(theta | R) ~ f(theta) P(R | theta)

which is close to a tilt of the density by how much was skipped. No item's answer has to explain a blank.
"""

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide, standardised
from itemlens.models.covariates import whitened


def omitted_shares(responses: Responses) -> Array:
    """(people, 2): the share of their items that each left blank, and the same with each item counted by how much
    easier than the average it is. Skipping an easy item says more."""
    answers = responses.answers
    easiness = standardised(divide(answers.moments(answers.cell_counts)[0], answers.top_points))
    values = np.column_stack([np.ones(answers.items), easiness])
    given = values.sum(axis=0) if responses.forms is None else (responses.forms.items @ values)[responses.forms.codes]
    blank = given - answers.person_sums(values[answers.item_of_cell])
    return divide(blank, given[..., :1])


def omission_covariates(responses: Responses) -> Array:
    share, by_easiness = omitted_shares(responses).T
    columns = np.column_stack([share, np.sqrt(np.maximum(share, 0)), share**2, by_easiness])
    return whitened(standardised(columns.round(9)))
