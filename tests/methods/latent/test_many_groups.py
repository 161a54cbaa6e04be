"""Three or more groups, on one scale by a consensus curve for each item."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import itemlens
from itemlens.engines.linking_error import from_the_others_median

MEANS = np.array([0.0, -0.6, 0.6, 0.3, -0.3, 0.0])
LABELS = np.array(list("abcdef"))
ITEMS = [f"i{number:02}" for number in range(18)]


def hard_design(people=800, seed=1):
    """Each group has three unfair items of its own, all one way, so that two groups differ on a third of the test."""
    rng = np.random.default_rng(seed)
    shifts = np.kron(np.diag([1, -1, 1, -1, 1, -1]), np.ones(3))
    difficulty = rng.uniform(-1, 1, len(ITEMS))
    ability = rng.normal(MEANS[:, None], 1, (len(MEANS), people))
    chances = expit(1.4 * (ability[..., None] - difficulty + 0.8 * shifts[:, None]))
    answers = (rng.random(chances.shape) < chances).reshape(-1, len(ITEMS)).astype(int)
    return pl.DataFrame(answers, schema=ITEMS).with_columns(group=LABELS.repeat(people)), shifts


def analysed(data, **options):
    return itemlens.analyze(data, **{"group": "group", "method": "latent"} | options)


def means_of(result):
    return result.tables["groups"].sort("group")


def blanked(data, groups, items):
    return data.with_columns(pl.when(~pl.col("group").is_in(list(groups))).then(pl.col(items)).name.keep())


@pytest.fixture(scope="module")
def result():
    return analysed(hard_design()[0])


def test_means_are_recovered_though_every_group_has_unfair_items(result):
    means = means_of(result)
    error = means["mean"].to_numpy() - MEANS
    assert (np.abs(error) < 3 * means["se"].to_numpy()).all()
    assert error.std() < (means["mean_ignoring_dif"].to_numpy() - MEANS).std() / 2
    assert means.filter(group="c")["rank_low"].item() == 1
    assert means.filter(group="b")["rank_high"].item() == 6


def test_departures_name_the_unfair_cells_of_the_reference_too(result):
    cells = result.tables["departures"].sort("group", "item")
    shifts = hard_design()[1].ravel()
    found = (cells["size"] != "negligible").to_numpy()
    assert found[shifts != 0].all()
    assert not found[shifts == 0].any()
    assert (np.sign(cells["effect"].to_numpy()[found]) == shifts[found]).all()


def test_the_reference_changes_only_how_rows_are_expressed(result):
    other = analysed(hard_design()[0], reference="e")
    for name in ("mean", "se", "sd", "mean_ignoring_dif"):
        assert means_of(other)[name].to_numpy() == pytest.approx(means_of(result)[name].to_numpy(), abs=1e-4)
    gaps = [dict(own.impact.select("focal", "gap_without_flagged").rows()) for own in (result, other)]
    assert gaps[1]["c"] == pytest.approx(gaps[0]["c"] - gaps[0]["e"], abs=1e-4)
    one_way = result.table.filter(focal="e")
    other_way = other.table.filter(focal="a")
    assert one_way["effect"].to_numpy() == pytest.approx(-other_way["effect"].to_numpy(), abs=1e-3)
    across = [own.table.filter(focal="(all)") for own in (result, other)]
    assert across[0]["statistic"].to_numpy() == pytest.approx(across[1]["statistic"].to_numpy(), rel=1e-3)
    assert across[0]["decision"].to_list() == across[1]["decision"].to_list()


def test_a_pooled_reference_gives_the_same_means(result, tmp_path):
    pooled = analysed(hard_design()[0], reference="pooled")
    assert means_of(pooled)["mean"].to_numpy() == pytest.approx(means_of(result)["mean"].to_numpy(), abs=1e-4)
    pooled.report(tmp_path / "report.html")
    assert "consensus" in (tmp_path / "report.html").read_text()


def test_an_item_that_the_reference_never_saw_is_tested_among_the_others():
    rows = analysed(blanked(hard_design()[0], "a", ITEMS[3:6]), reference="a").table.filter(item=ITEMS[4])
    assert rows.filter(focal="(all)")["decision"].item() == "review"
    assert set(rows.filter(pl.col("focal") != "(all)")["decision"]) == {"not testable"}


def test_groups_that_no_item_links_are_not_compared():
    data = blanked(blanked(hard_design()[0], "ef", ITEMS[:12]), "abcd", ITEMS[12:])
    result = analysed(data, reference="a")
    assert means_of(result)["mean"].is_null().to_list() == [False] * 4 + [True] * 2
    assert any("No chain of anchor items links" in note for note in result.notes)
    assert result.impact.filter(focal="e")["gap_without_flagged"].item() is None


def test_given_anchors_are_the_anchors_of_every_group():
    cells = analysed(hard_design()[0], anchor=ITEMS[::3]).tables["departures"]
    assert set(cells.filter("anchor")["item"]) == set(ITEMS[::3])
    assert cells["anchor"].sum() == 6 * len(LABELS)


def test_clusters_numbered_within_each_group_widen_errors_as_those_numbered_throughout():
    data = hard_design(people=400)[0].sort("group", pl.sum_horizontal(ITEMS[::2]), maintain_order=True)
    throughout = data.with_columns(school=pl.int_range(pl.len()) // 10)
    within = throughout.with_columns(pl.col("school") % 40)
    errors = [means_of(analysed(own, cluster="school"))["se"].to_numpy() for own in (throughout, within)]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)
    assert (errors[0] > 2 * means_of(analysed(data))["se"].to_numpy()).all()


@pytest.mark.parametrize("groups", [2, 3, 4, 7])
def test_the_median_of_the_others_leaves_each_group_out(groups):
    shifts = np.random.default_rng(groups).normal(size=groups)
    expected = [own - np.median(np.delete(shifts, place)) for place, own in enumerate(shifts)]
    assert from_the_others_median(shifts, np.ones(groups))[0] == pytest.approx(expected)


def test_a_chain_of_forms_recovers_the_years_and_drift_leaves_them_in_place(shared):
    fair, drifted = (analysed(shared / f"data/chained_forms{name}.csv", group="year") for name in ("", "_drift"))
    means = means_of(fair)
    from_first = (means["mean"] - means["mean"][0]) / means["sd"][0]
    assert from_first.to_numpy() == pytest.approx([0, 0.5, -0.3], abs=0.1)  # about two standard errors
    assert means_of(drifted)["mean"].to_numpy() == pytest.approx(means["mean"].to_numpy(), abs=0.02)
    assert set(drifted.tables["departures"].filter("flagged")["item"]) == {"C1I2", "C1I5"}


def test_pirls_countries_spread_as_their_totals_do(shared):
    """The totals' SDs are 7.7, 7.4, 8.0 and 6.2 points, and their means 19.3, 22.1, 18.8 and 22.5."""
    result = analysed(shared / "data/pirls.csv", group="country", weight="studwgt", missing="9", omitted="wrong")
    means = means_of(result)
    assert means["sd"].to_numpy() == pytest.approx(np.array([7.7, 7.4, 8.0, 6.2]) / 7.36, abs=0.05)
    assert means["mean"].to_numpy() == pytest.approx((np.array([19.3, 22.1, 18.8, 22.5]) - 20.7) / 7.36, abs=0.1)
    assert (means["linking_se"] > 0.02).all()
