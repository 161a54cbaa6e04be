import numpy as np
from scipy.special import chdtrc

from itemlens.engines.tree.cuts import Choices, NodeScores


def scores_of(items):
    return NodeScores.of(items, np.empty((len(items), 0)), np.ones(len(items)))


def test_tail_of_the_supremum_matches_andrews_table():
    """Andrews (2003) gives 8.68 and 11.72 as the 5% points of sup-LM with 15% trimmed, for 1 and 2 parameters."""
    choices = Choices(10**6, span=2 * np.log(0.85 / 0.15))
    for df, point in ((1, 8.68), (2, 11.72)):
        assert 0.05 <= choices.adjusted(chdtrc(df, point), df) < 0.07


def test_finds_the_cut_and_sends_unknown_values_to_the_larger_side():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 10, 2000).astype(float)
    items = rng.normal(size=(2000, 5)) + np.outer(values > 6, [1, 0, 0, 0, 0])
    values[:30] = np.nan
    assert np.array_equal(scores_of(items).along(values, 50).second, values > 6)
    assert scores_of(items).along(values, 1000) is None


def test_divides_many_labels():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 12, 3000)
    items = rng.normal(size=(3000, 5)) + np.outer(codes % 3 == 1, [1, 0, 0, 0, 0])
    assert np.array_equal(scores_of(items).among(codes, 50).second, codes % 3 == 1)
