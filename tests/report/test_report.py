import csv
import html
import os
import re
import shutil

import numpy as np
import polars as pl
import pytest
from helpers import FAST, analyzed, command, rows_of, simulated, small, unfair_items
from python_calamine import CalamineWorkbook

from itemlens.methods import REGISTRY

SAMPLE = simulated(people=3000, items=10, dif_items=2, dif=1.2, gap=0.4)
SCRIPT, FORMULA = '<script>alert("$x$")</script>[bold]', "=HYPERLINK(1)"


def text_of(result, tmp_path):
    page = result.report(tmp_path / "report.html").read_text()
    return " ".join(html.unescape(re.sub(r"<(style|script)>.*?</\1>|<[^>]+>", " ", page, flags=re.S)).split())


def test_swapping_the_reference_flips_signs_and_keeps_every_sentence_true(tmp_path):
    results = [analyzed(SAMPLE, reference=label, cut_score=6) for label in ("reference", "focal")]
    assert np.allclose(results[0].table["effect"], -results[1].table["effect"], atol=5e-3)
    assert results[0].impact["score_difference"][0] < 0 < results[1].impact["score_difference"][0]
    first, second = (text_of(result, tmp_path) for result in results)
    for item in unfair_items(SAMPLE):
        assert all(
            f"{item} is easier for the reference group than for the focal group" in text for text in (first, second)
        )
    assert re.search(r"take \S+ points from the total of the focal group", first)
    assert re.search(r"add \S+ points to the total of the reference group", second)
    assert re.search(r"focal group stands \S+ standard deviations below the reference", first)
    assert re.search(r"reference group stands \S+ standard deviations above the focal", second)
    rates = [
        sorted(re.findall(r"share of the \w+ group that reaches 6 is [\d.]+%; it would be [\d.]+%", text))
        for text in (first, second)
    ]
    assert len(rates[0]) == 2
    assert rates[0] == rates[1]


@pytest.mark.parametrize("method", ["latent", "logistic"])
def test_sentences_table_and_plots_follow_one_decision(tmp_path, method):
    result = analyzed(SAMPLE, method=method)
    review = rows_of(result, decision="review")
    page = result.report(tmp_path / "report.html").read_text()
    assert review.height
    assert sorted(re.findall(r'data-item="(\w+)"', page)) == review["item"].to_list()
    assert page.count('<tr data-decision="review"') == review.height
    assert [item for item in SAMPLE.settings["items"] if "needs review" in result.explain(item)] == review[
        "item"
    ].to_list()
    diamonds = next(line for line in result.plot_overview().axes[0].lines if line.get_marker() == "D")
    assert np.allclose(diamonds.get_xdata(), review["effect"])
    reference, focal = (line.get_ydata() for line in result.plot(review["item"][0]).axes[0].lines[::2])
    assert np.nanmean(reference - focal) > 0


def test_page_is_in_the_committees_order_and_useful_without_flags(tmp_path):
    headings = re.findall(
        r"<h2>(.*?)</h2>", analyzed(SAMPLE, method="latent,forest").report(tmp_path / "a.html").read_text()
    )
    assert [own.split()[0] for own in headings] == ["The", "Does", "Items", "All", "Forests", "What", "Data", "Methods"]
    text = text_of(analyzed(simulated(people=600, items=8)), tmp_path)
    for phrase in (
        "None of the 8 items",
        "would find a difference of",
        "Reliability",
        "Dimensionality",
        "itemlens.analyze(",
    ):
        assert phrase in text


def test_symptom_scales_are_not_spoken_of_as_tests(tmp_path):
    sample = simulated(people=1000, items=6, model="graded", dif_items=1, dif=1.5)
    assert "At equal trait level, the reference group scores higher on" in analyzed(sample).explain(
        unfair_items(sample)[0]
    )
    assert "endorses" in analyzed(small(), wording="trait").explain(unfair_items(small())[0])
    assert "easier" not in text_of(analyzed(sample), tmp_path)


def test_no_point_stands_for_few_people():
    result = analyzed(simulated(people=400, items=6, focal_share=0.02))
    reference, focal = result.plot("item1").axes[0].lines[1::2]
    assert len(reference.get_xdata()) > 3
    assert len(focal.get_xdata()) == 0


def awkward():
    first, second = unfair_items(SAMPLE)
    renamed = SAMPLE.data.rename(
        {first: SCRIPT, second: FORMULA, SAMPLE.truth.filter(unfair=False)["item"][0]: "数学\x1b[31m" + "long" * 60}
    )
    return renamed.with_columns(pl.col("group").replace({"focal": "@$\\frac$ <b>"}))


def test_users_text_stays_text(tmp_path, capsys):
    awkward().write_csv(tmp_path / "data.csv")
    pl.DataFrame({"item": [SCRIPT], "text": ["<img src=x> costs $5"]}).write_csv(tmp_path / "text.csv")
    flags = ["--group", "group", "--item-text", tmp_path / "text.csv", "--out", tmp_path / "out"]
    status, printed = command(capsys, "analyze", tmp_path / "data.csv", *flags)
    assert status == 0
    assert SCRIPT in printed
    page = (tmp_path / "out/report.html").read_text()
    assert (page.count("<script>"), "<img" in page, "<b>" in page, "\x1b" in page) == (1, False, False, False)
    assert "@$\\frac$ &lt;b&gt;</text>" in page
    cells = [cell for row in csv.reader((tmp_path / "out/items.csv").read_text().splitlines()) for cell in row]
    assert f"'{FORMULA}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]
    sheet = (
        CalamineWorkbook.from_path(tmp_path / "out/results.xlsx")
        .get_sheet_by_name("items", load_merged_cells=False)
        .to_python()
    )
    assert FORMULA in [row[0] for row in sheet]


def test_notebook_display():
    shown = analyzed(SAMPLE, awkward(), items=None)._repr_html_()
    assert "2 of 10 items need review" in shown
    assert "<script>" not in shown


def test_every_method_in_one_report(tmp_path):
    result = analyzed(small(), method=[FAST.get(name, name) for name in REGISTRY])
    text = text_of(result, tmp_path)
    assert all(name in text for name in REGISTRY)
    assert "None" not in text.replace("None of", "")
    assert " nan" not in text


@pytest.fixture
def page(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "Chromium is not on the PATH; install it to test the report in a browser"
        )
    from playwright.sync_api import sync_playwright

    report, troubles = analyzed(SAMPLE, awkward(), items=None).report(tmp_path / "report.html"), []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        opened = playwright.chromium.launch(executable_path=browser, args=quiet).new_page()
        opened.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        opened.on("pageerror", troubles.append)
        opened.on("dialog", troubles.append)
        opened.on("request", lambda request: request.url == report.as_uri() or troubles.append(request.url))
        opened.goto(report.as_uri())
        yield opened
    assert troubles == []


def test_browser_sorts_and_filters(page):
    def shown(column):
        return page.locator(f"#items tbody tr:visible td:nth-child({column})")

    page.get_by_role("button", name="Effect").click()
    effects = [float(cell.get_attribute("data-value")) for cell in shown(6).all()]
    assert len(effects) == 10
    assert effects == sorted(effects)
    page.get_by_label("Decision", exact=True).select_option("review")
    assert sorted(shown(1).all_inner_texts()) == [SCRIPT, FORMULA]
    page.get_by_label("Method", exact=True).select_option("")
    page.get_by_label("Find an item").fill("hyper")
    assert sorted(shown(2).all_inner_texts()) == ["latent", "mh"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_browser_saves_and_remembers_decisions(page):
    card = page.locator(".card").filter(has_text=FORMULA)
    card.get_by_label("Revise").check()
    card.locator("textarea").fill('Too "sporty",\nsay two of us')
    page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the decisions").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert len(rows) == 3
    assert [f"'{FORMULA}", "group", "revise", 'Too "sporty",\nsay two of us'] in rows
