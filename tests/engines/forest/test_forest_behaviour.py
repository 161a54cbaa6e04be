from dataclasses import astuple

import numpy as np
import pytest
from scipy.special import expit

from itemlens.engines.forest import (
    causal_forest,
    class_accuracy,
    held_out_losses,
    regression_forest,
    shuffle_importance,
    value_accuracy,
)
from itemlens.parallel import threads

SEED = np.random.SeedSequence(0)
ROWS = 1200
FOLD = np.arange(ROWS) % 5
CATEGORIES = [2, 2, 2, 3]
STEPS = np.array([[1.0], [0.5], [2.0], [1.0]])


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def features(rng):
    """Four items and a score."""
    items = rng.integers(0, CATEGORIES, (ROWS, 4)).astype(float)
    return np.column_stack([items, items @ STEPS])


def held_out(features, target, classify=True, **options):
    return held_out_losses(features, target, FOLD, CATEGORIES, steps=STEPS, classify=classify, seed=SEED, **options)


def test_results_do_not_depend_on_the_number_of_threads(rng, features):
    group, value = rng.integers(0, 2, ROWS), rng.normal(size=ROWS)

    def run(jobs):
        with threads(jobs):
            return [
                *astuple(shuffle_importance(features, value, classify=False, seed=SEED, trees=120)),
                *astuple(held_out(features, group)),
                causal_forest(features, value, group, np.zeros(ROWS), np.full(ROWS, 0.5), seed=SEED, trees=200),
            ]

    for alone, together in zip(run(1), run(3), strict=True):
        np.testing.assert_array_equal(alone, together)


@pytest.mark.parametrize("classify", [True, False])
def test_what_if_loss_is_the_loss_of_a_person_who_answered_so(rng, features, classify):
    target = rng.binomial(2, expit(features[:, 0] + features[:, 4] - 3))
    features[rng.random(ROWS) < 0.1, 1] = np.nan
    fit, held = held_out(features, target, classify, trees=25), FOLD == 0
    for item, count in enumerate(CATEGORIES):
        for category in range(count):
            altered = features.copy()
            altered[held, 4] += np.nan_to_num(category - features[held, item]) * STEPS[item, 0]
            altered[held, item] = category
            again = held_out(altered, target, classify, trees=25)
            np.testing.assert_allclose(fit.loss_if[held, fit.starts[item] + category], again.loss[held], atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_leaving_settled_votes_alone_changes_no_loss(rng, features, classes, monkeypatch):
    group = rng.integers(0, classes, ROWS)
    features[:, 4] += rng.normal(size=ROWS)
    short = shuffle_importance(features, group, classify=True, seed=SEED, trees=250)
    monkeypatch.setattr("itemlens.engines.forest.importance._has_majority", lambda *_: False)
    full = shuffle_importance(features, group, classify=True, seed=SEED, trees=250)
    np.testing.assert_array_equal(short.shuffled_loss, full.shuffled_loss)


def test_a_fold_is_predicted_by_the_next_two_alone(rng):
    features, group = rng.normal(size=(ROWS, 5)), rng.integers(0, 2, ROWS)
    before = held_out(features, group, trees=25).loss_if
    features[FOLD == 3] += 1
    group[FOLD == 3] = rng.random(ROWS // 5) < 0.2
    after = held_out(features, group, trees=25).loss_if
    assert [fold for fold in range(5) if (before != after)[fold == FOLD].any()] == [1, 2, 3]


def test_balanced_draws_learn_a_small_group(rng, features):
    group = (rng.random(ROWS) < 0.1 * features[:, 0]).astype(int)
    balanced, plain = (held_out(features, group, balanced=choice).prediction for choice in (True, False))
    assert balanced[group == 1, 1].mean() > 0.5
    assert plain[group == 1, 1].mean() < 0.2


def test_being_missing_can_be_the_signal(rng):
    features, group = rng.normal(size=(ROWS, 3)), rng.integers(0, 2, ROWS)
    features[group == 1, 1] = np.nan
    fit = shuffle_importance(features, group, classify=True, seed=SEED, trees=100, mtry=3)
    assert class_accuracy(group, fit.out_of_bag).error < 0.01
    assert fit.shuffled_loss.mean(axis=1) == pytest.approx([0, 0.5, 0], abs=0.03)


def test_weights_decide_between_two_populations(rng, features):
    first = rng.random(ROWS) < 0.5
    target, weights = np.where(first, features[:, 0], features[:, 1]), np.where(first, 100.0, 1.0)
    fit = shuffle_importance(features[:, :4], target, classify=True, seed=SEED, weights=weights, trees=100)
    assert fit.shuffled_loss.mean(axis=1) == pytest.approx([0.5, 0, 0, 0], abs=0.05)
    for prediction in (
        regression_forest(features, target, seed=SEED, weights=weights),
        held_out(features, target, weights=weights).prediction[:, 1],
    ):
        assert np.abs(prediction - features[:, 0]).mean() < 0.1


def test_rows_of_weight_zero_are_predicted_but_teach_nothing(features):
    counted = np.arange(ROWS) % 2
    assert regression_forest(features, np.where(counted, 3.0, 50.0), seed=SEED, weights=counted) == pytest.approx(3)


def test_regression_ignores_origin_and_unit(rng, features):
    value = features[:, 0] + rng.normal(size=ROWS)
    near, far = (held_out(features, target, classify=False).loss for target in (value, 1e9 + 10 * value))
    assert far.mean() == pytest.approx(100 * near.mean(), rel=1e-3)
    assert near.mean() == pytest.approx(1, abs=0.15)


def test_causal_forest_finds_a_varying_effect_under_confounding(rng):
    features = rng.normal(size=(3000, 3))
    treated, effect = rng.binomial(1, expit(features[:, 1])), 1.0 * (features[:, 0] > 0)
    outcome = features[:, 1] + treated * effect + rng.normal(scale=0.5, size=3000)
    m, e = (regression_forest(features, target, seed=SEED) for target in (outcome, treated))
    assert np.abs(causal_forest(features, outcome, treated, m, e, seed=SEED, trees=500) - effect).mean() < 0.15


@pytest.mark.parametrize(("rows", "trees"), [(2, 1), (5, 3), (400, 100)])
def test_effects_are_finite_without_overlap(rng, rows, trees):
    features, outcome = rng.normal(size=(rows, 2)), rng.normal(size=rows)
    treated = 1.0 * (features[:, 0] > 0)
    for propensity in (treated, regression_forest(features, treated, seed=SEED, trees=trees)):
        effects = causal_forest(features, outcome, treated, np.zeros(rows), propensity, seed=SEED, trees=trees)
        assert np.isfinite(effects).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": np.zeros(5)}, "target"),
        ({"target": -FOLD}, "numbered"),
        ({"weights": -np.ones(ROWS)}, "negative"),
        ({"folds": 6}, "odd"),
        ({"fold": np.zeros(ROWS)}, "no row"),
        ({"steps": np.ones((4, 2))}, "do not fit"),
        ({"trees": 0}, "trees"),
    ],
)
def test_bad_arguments_are_refused(features, change, message):
    arguments = {"target": FOLD % 2, "fold": FOLD, "categories": CATEGORIES, "classify": True, "seed": SEED}
    with pytest.raises(ValueError, match=message):
        held_out_losses(features, **arguments | change)


@pytest.mark.parametrize("classes", [2, 3])
def test_accuracy_matches_scikit_learn(rng, classes):
    from sklearn import metrics

    labels, weights = rng.integers(0, classes, 200), rng.uniform(0.5, 2, 200)
    shares = rng.dirichlet(np.ones(classes), 12)[rng.integers(0, 8, 200) + 2 * labels]  # tied scores
    ours = class_accuracy(np.append(labels, 0), np.vstack([shares, [np.nan] * classes]), np.append(weights, 1))
    confusion = metrics.confusion_matrix(labels, shares.argmax(axis=1), sample_weight=weights)
    assert ours.confusion == pytest.approx(confusion)
    assert ours.error == pytest.approx(metrics.zero_one_loss(labels, shares.argmax(axis=1), sample_weight=weights))
    assert ours.class_errors == pytest.approx(1 - np.diag(confusion) / confusion.sum(axis=1))
    assert ours.auc == pytest.approx(metrics.roc_auc_score(np.eye(classes)[labels], shares, sample_weight=weights))
    r_squared = metrics.r2_score(labels, shares[:, 0], sample_weight=weights)
    assert value_accuracy(labels, shares[:, 0], weights).r_squared == pytest.approx(r_squared)
