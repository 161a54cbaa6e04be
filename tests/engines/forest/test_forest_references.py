"""Agreement with R's randomForest, iml and grf."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from itemlens.engines.forest import causal_forest, class_accuracy, regression_forest, shuffle_importance, value_accuracy

ORACLES = Path(__file__).parents[2] / "oracles"


def summary(features, target, classify, seed):
    """One run, laid out as in forest_importance.R."""
    fit = shuffle_importance(features, target, classify=classify, seed=np.random.SeedSequence(seed))
    if classify:
        accuracy = class_accuracy(target, fit.out_of_bag)
        head = [accuracy.error, accuracy.auc]
    else:
        accuracy = value_accuracy(target, fit.out_of_bag)
        head = [accuracy.mean_squared_error, accuracy.r_squared]
    return [*head, fit.base_loss, *np.median(fit.shuffled_loss - fit.base_loss, axis=1)]


@pytest.mark.parametrize(("name", "column"), [("two", -3), ("three", -2), ("value", -1)])
def test_accuracy_and_importance_lie_within_the_spread_of_r_over_seeds(name, column):
    data = np.loadtxt(ORACLES / "forest_data.csv", delimiter=",", skiprows=1)
    theirs = np.array(json.loads((ORACLES / "forest_importance.json").read_text())[name])
    ours = np.mean([summary(data[:, :-3], data[:, column], name != "value", seed) for seed in range(12)], axis=0)
    gaps = np.abs(ours - theirs.mean(axis=0))
    assert (gaps <= stats.norm.ppf(0.975) * theirs.std(axis=0, ddof=1)).all(), (ours, theirs.mean(axis=0))


def test_projection_of_doubly_robust_scores_matches_grf(shared):
    import statsmodels.api as sm

    data = np.loadtxt(shared / "data" / "confounded.csv", delimiter=",", skiprows=1)
    theirs = np.loadtxt(shared / "reference" / "confounded_causal_forest.csv", delimiter=",", skiprows=1).mean(axis=0)
    item, group, features = data[:, 0], data[:, 1], data[:, 2:]
    seeds = np.random.SeedSequence(0).spawn(3)
    m = regression_forest(features, item, seed=seeds[0])
    e = regression_forest(features, group, seed=seeds[1])
    tau = causal_forest(features, item, group, m, e, seed=seeds[2])
    score = tau + (group - e) / (e * (1 - e)) * (item - m - (group - e) * tau)
    fit = sm.OLS(score, sm.add_constant(features[:, 0])).fit(cov_type="HC3")
    assert fit.params == pytest.approx(theirs[[1, 3]], abs=0.004)
    assert fit.bse == pytest.approx(theirs[[2, 4]], rel=0.05)
