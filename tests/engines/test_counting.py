"""Counts from packed bits, against counts made one person at a time."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from itemlens.engines.answers import Answers


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    people=st.sampled_from([1, 7, 255, 256, 1100]),
    items=st.sampled_from([1, 8, 63, 64, 65, 130]),
    most_categories=st.integers(1, 5),
    labels=st.sampled_from([1, 2, 255, 256, 700]),
    kind=st.sampled_from(["complete", "gaps", "all highest"]),
)
def test_counts_and_totals(people, items, most_categories, labels, kind):
    rng = np.random.default_rng(people + items)
    categories = rng.integers(max(most_categories - 1, 1), most_categories + 1, items)
    lowest = {"complete": 1, "gaps": 0, "all highest": categories}[kind]
    codes = np.asfortranarray(rng.integers(lowest, categories + 1, (people, items)), np.int8)
    answers = Answers(codes, categories, np.concatenate([np.arange(count) for count in categories]))
    label = rng.integers(labels, size=people)

    expected = np.zeros((labels, categories.sum()))
    for own, row in zip(label, codes, strict=True):
        expected[own, (answers.first_cell[:-1] + row - 1)[row > 0]] += 1
    np.testing.assert_array_equal(answers.count_by(label, labels), expected)
    np.testing.assert_array_equal(
        answers.totals, [np.maximum(codes - 1, 0).sum(axis=1), (codes > 0) @ (categories - 1)]
    )
