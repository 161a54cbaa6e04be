"""The grower and the router against slow, plain versions."""

import numpy as np
import pytest

from itemlens.engines.forest.batches import grow_forest, out_of_bag_means
from itemlens.engines.forest.binning import find_bins
from itemlens.engines.forest.plan import Rules, causal_target, class_target, sampling, value_target
from itemlens.engines.forest.what_if import Router

SEED = np.random.SeedSequence(0)


def mixed_features(rng, rows=300):
    features = np.column_stack([rng.normal(size=(rows, 2)), rng.integers(0, 4, (rows, 3)), rng.integers(0, 2, rows)])
    features[:, 1:4][rng.random((rows, 3)) < 0.15] = np.nan
    return features


def goes_left(codes, threshold, missing_right):
    return np.where(codes == 0, not missing_right, codes <= threshold)


def plain_leaves(batch, codes, node):
    column, threshold, missing_right, child = batch.nodes[node]
    if child == 0:
        return np.full(codes.shape[1], node)
    left = goes_left(codes[column], threshold, missing_right)
    leaves = np.empty(codes.shape[1], dtype=int)
    leaves[left] = plain_leaves(batch, codes[:, left], child)
    leaves[~left] = plain_leaves(batch, codes[:, ~left], child + 1)
    return leaves


def plain_sum(batch, codes):
    return sum(batch.values[plain_leaves(batch, codes, tree)] for tree in range(batch.trees))


def grown(features, target, draws, rules, trees=1):
    bins = find_bins(features)
    codes = bins.encode(features)
    (batch,) = grow_forest(codes, bins.offsets, target, draws, rules, trees=trees, seed=SEED)
    return batch, codes, bins.offsets


def every_split(codes):
    return [goes_left(column, cut, side) for column in codes for cut in np.unique(column) for side in (0, 1)]


def nodes_with_rows(batch, codes, node, rows):
    column, threshold, missing_right, child = batch.nodes[node]
    left = goes_left(codes[column, rows], threshold, missing_right) if child else None
    yield node, rows, left
    if child:
        yield from nodes_with_rows(batch, codes, child, rows[left])
        yield from nodes_with_rows(batch, codes, child + 1, rows[~left])


def between_squares(response, weights, left):
    return sum(np.sum((weights[side] @ response[side]) ** 2) / weights[side].sum() for side in (left, ~left))


@pytest.mark.parametrize("classes", [0, 2, 3, 6])
def test_every_split_is_the_best_and_every_leaf_the_weighted_mean(classes):
    rng = np.random.default_rng(1)
    features, weights = mixed_features(rng), rng.uniform(0.2, 3, 300)
    if classes:
        target = class_target(rng.integers(0, classes, 300), classes, weights)
    else:
        target = value_target(rng.normal(size=300), weights)
    batch, codes, _ = grown(features, target, sampling(weights > 0, replace=False), Rules(6, min_leaf=8))
    assert len(batch.nodes) > 20
    for node, rows, left in nodes_with_rows(batch, codes, 0, np.arange(300)):
        if left is None:
            assert len(rows) >= 8
            assert batch.values[node] == pytest.approx(np.average(target.values[rows], 0, weights[rows]), abs=1e-6)
            continue
        allowed = [split for split in every_split(codes[:, rows]) if 8 <= split.sum() <= len(rows) - 8]
        best = max(between_squares(target.values[rows], weights[rows], split) for split in allowed)
        assert between_squares(target.values[rows], weights[rows], left) == pytest.approx(best, rel=1e-5)


def test_causal_splits_are_the_best_that_keep_treatment_on_both_sides():
    rng = np.random.default_rng(2)
    features, weights = mixed_features(rng), rng.uniform(0.2, 3, 300)
    treatment, outcome = rng.integers(0, 2, 300) - rng.uniform(0.3, 0.7, 300), rng.normal(size=300)
    rules = Rules(6, min_leaf=5, min_share=0.2)
    draws = sampling(weights > 0, replace=False)
    batch, codes, _ = grown(features, causal_target(outcome, treatment, weights), draws, rules)
    assert len(batch.nodes) > 10
    for _, rows, left in nodes_with_rows(batch, codes, 0, np.arange(300)):
        w = weights[rows]
        a, y = (values[rows] - np.average(values[rows], weights=w) for values in (treatment, outcome))
        influence = a * (y - a * (w @ (a * y)) / (w @ a**2))

        def sound(side, a=a, w=w):
            if min(np.sum(a[side] < 0), np.sum(a[side] >= 0)) < 5:
                return False
            return w[side] @ (a[side] - np.average(a[side], weights=w[side])) ** 2 >= 0.2 * w @ a**2

        scores = [between_squares(influence, w, s) for s in every_split(codes[:, rows]) if sound(s) and sound(~s)]
        if left is None:
            assert not scores
        else:
            assert between_squares(influence, w, left) == pytest.approx(max(scores), rel=1e-4)


def test_rerouting_equals_predicting_again():
    rng = np.random.default_rng(3)
    target = class_target(rng.integers(0, 3, 300), 3, np.ones(300))
    batch, codes, offsets = grown(mixed_features(rng), target, sampling(np.ones(300)), Rules(2, min_leaf=3), trees=3)
    columns = np.array([rng.choice(6, 2, replace=False) for _ in range(140)])  # more than two masks hold
    new_codes = rng.integers(0, np.diff(offsets)[columns], (300, 140, 2)).astype(np.uint8)
    totals = np.zeros((300, 141, 3), dtype=np.float32)
    Router.of(batch, offsets, batch.values).add(totals, codes.T, columns, new_codes)
    assert totals[:, -1] == pytest.approx(plain_sum(batch, codes), abs=1e-5)
    for setting, changed in enumerate(columns):
        altered = codes.copy()
        altered[changed] = new_codes[:, setting].T
        np.testing.assert_allclose(totals[:, setting], plain_sum(batch, altered), atol=1e-5)


def test_honest_leaves_hold_a_quarter_of_the_rows_and_predict_the_undrawn_half():
    rng = np.random.default_rng(4)
    target = value_target(rng.normal(size=300), np.ones(300))._replace(values=np.eye(300))
    draws = sampling(np.ones(300), replace=False, fraction=0.5, honest=True)
    batch, codes, _ = grown(mixed_features(rng), target, draws, Rules(6))
    leaves = plain_leaves(batch, codes, 0)
    filled_leaf, filling = np.nonzero(batch.values)
    unseen = batch.out_of_bag[:, -1] == 1
    assert (len(filling), unseen.sum()) == (75, 150)
    assert not unseen[filling].any()
    assert (leaves[filling] == filled_leaf).all()
    assert set(filled_leaf) == set(np.flatnonzero(batch.nodes[:, 3] == 0))
    np.testing.assert_allclose(out_of_bag_means([batch.out_of_bag])[unseen], batch.values[leaves[unseen]])


def test_bins_keep_few_values_apart_and_cut_many_at_quantiles():
    features = np.column_stack([np.arange(1000.0), np.arange(1000) == 0, np.full(1000, np.nan)])
    codes = find_bins(features, 10).encode(features)
    assert np.bincount(codes[0]).tolist() == [0] + [100] * 10
    assert np.bincount(codes[1]).tolist() == [0, 999, 1]
    assert not codes[2].any()
