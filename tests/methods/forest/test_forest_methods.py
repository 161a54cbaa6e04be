import numpy as np
import polars as pl
import pytest
from helpers import analyzed, close, row_of, simulated, unfair_items
from sklearn.linear_model import LinearRegression, LogisticRegression

import itemlens
from itemlens.methods import PublishedForest

PAPER = simulated(design="extra-factor", items=20, extra="linear")


def test_published_rule_reports_what_the_paper_does():
    result = analyzed(PAPER, method="forest-published")
    importance = result.tables["importance"]
    assert importance["kind"].value_counts().sort("kind")["count"].to_list() == [1, 20, 1]
    random, items = importance.filter(kind="random"), importance.filter(kind="item")
    assert result.table["flagged"].equals(items["low"] > random["high"][0], check_names=False)
    assert result.table["p"].null_count() == 20
    assert result.table["note"].str.contains("no p-value").all()
    confusion, accuracy = result.tables["forest_confusion"], result.tables["forest_accuracy"]
    close(confusion.filter(pl.col("group") != pl.col("predicted"))["people"].sum() / 1000, accuracy["oob_error"], 1e-9)
    assert accuracy["auc"][0] > 0.55
    assert "(random variable)" in [text.get_text() for text in result.plot_importance().axes[0].texts]


def test_balanced_subsample_is_stratified():
    sample = simulated(people=1000, items=6, focal_share=0.2)
    age = np.append(np.repeat([7, 8], [700, 100]), np.repeat([7, 8], [50, 150]))
    result = analyzed(
        sample, sample.data.with_columns(age=age), method="forest-published:balance=true,trees=50", covariates="age"
    )
    assert result.tables["forest_accuracy"]["people"][0] == 2 * (50 + 100)


def test_any_scikit_learn_estimator():
    result = analyzed(PAPER, method=PublishedForest(estimator=LogisticRegression(), scores="none", baseline="normal"))
    assert set(result.table.top_k(2, by="statistic")["item"]) == set(unfair_items(PAPER))
    with pytest.raises(itemlens.InputError, match="needs a classifier"):
        analyzed(PAPER, method=PublishedForest(estimator=LinearRegression()))


@pytest.mark.parametrize("scores", ["false", "true"])
def test_calibrated_z_scores_are_standard_under_impact(scores):
    samples = [simulated(seed, design="extra-factor", items=20, extra="none", impact="linear") for seed in range(10)]
    z = np.concatenate(
        [analyzed(own, method=f"forest:scores={scores},trees=100").table["statistic"] for own in samples]
    )
    assert abs(z.mean()) < 0.25
    assert 0.8 < z.std() < 1.13


def test_a_focal_group_of_five_percent():
    sample = simulated(people=3000, items=12, focal_share=0.05, dif_items=1, dif=1.8)
    assert row_of(analyzed(sample, method="forest"), unfair_items(sample)[0])["decision"] == "review"


@pytest.mark.parametrize("method", ["forest", "forest-published"])
@pytest.mark.parametrize("share", [0.01, 0.05])
def test_a_group_too_small_to_learn(method, share):
    assert set(analyzed(simulated(people=500, items=6, focal_share=share), method=method).table["decision"]) == {
        "inconclusive"
    }
