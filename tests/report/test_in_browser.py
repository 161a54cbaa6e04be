"""The report as its readers use it. Each way in which a decision could be lost or mixed up has a test."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest
from helpers import analyzed, simulated, unfair_items
from playwright.sync_api import expect

import itemlens

SAMPLE = simulated(people=3000, items=10, dif_items=2, dif=1.2, gap=0.4)
SCRIPT = "<script>alert('$x$')</script>"
FORMULA = "=HYPERLINK(1)"
WORDS = '=Too "sporty",\nsay two of us; né'


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "answers.csv"
    SAMPLE.data.rename(dict(zip(unfair_items(SAMPLE), (SCRIPT, FORMULA), strict=True))).write_csv(file)
    return file


def analysis(data, **settings):
    return itemlens.analyze(data, group="group", reference="reference", **{"method": "mh"} | settings)


@pytest.fixture(scope="module")
def result(data):
    return analysis(data)


@pytest.fixture(scope="module")
def report(result, data):
    return result.report(data.with_name("report.html"))


def opened(browser, file):
    page = browser.new_page()
    page.goto(file.as_uri())
    return page


def card(page, item):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=item, exact=True))


def decide(page, item, choice, reasons=""):
    card(page, item).get_by_label(choice, exact=True).check()
    card(page, item).locator("textarea").fill(reasons)


def press(page, name):
    page.get_by_role("button", name=name).click()


def downloaded(page, name, folder=None):
    with page.expect_download() as download:
        press(page, name)
    if folder is None:
        return download.value.path()
    download.value.save_as(folder / download.value.suggested_filename)
    return folder / download.value.suggested_filename


def saved(page):
    """What the page would hand to `rescore`, without the blank rows."""
    with downloaded(page, "Save the decisions").open(encoding="utf-8-sig", newline="") as file:
        rows = [[cell.removeprefix("'") for cell in row] for row in csv.reader(file)]
    return {item: (decision, reasons) for item, _, decision, reasons, _ in rows[1:] if decision or reasons}


def load(page, file):
    page.get_by_label("A file of decisions").set_input_files(file)


def test_two_reports_on_one_file_keep_their_own_decisions(browser, report, tmp_path):
    first = opened(browser, report)
    decide(first, FORMULA, "Remove", "first")
    second = opened(browser, type(report)(shutil.copy(report, tmp_path)))
    assert saved(second) == {}
    press(second, "Leave them there")
    decide(second, FORMULA, "Keep", "second")
    first.reload()
    assert saved(first) == {FORMULA: ("remove", "first")}
    assert saved(second) == {FORMULA: ("keep", "second")}


def test_a_second_tab_neither_exports_blanks_nor_erases_a_comment(browser, report):
    first = opened(browser, report)
    second = opened(browser, report)
    decide(first, FORMULA, "Revise", WORDS)
    expect(card(second, FORMULA).locator("textarea")).to_have_value(WORDS)
    assert saved(second) == {FORMULA: ("revise", WORDS)}
    card(second, FORMULA).get_by_label("Remove").check()
    expect(card(first, FORMULA).get_by_label("Remove")).to_be_checked()
    assert saved(first) == {FORMULA: ("remove", WORDS)}


def test_a_rerun_after_mending_a_row_keeps_the_decisions(browser, data, result, tmp_path):
    page = opened(browser, result.report(tmp_path / "report.html"))
    decide(page, FORMULA, "Remove", WORDS)
    decide(page, SCRIPT, "Keep", "fine")
    earlier = downloaded(page, "Save the decisions", tmp_path)
    # One of the items is also no longer under review, and then no longer analysed.
    mended = pl.read_csv(data)[1:].with_columns(pl.col(SCRIPT).shuffle(seed=1))
    mended.write_csv(tmp_path / data.name)
    rerun = analysis(tmp_path / data.name)
    assert rerun.to_review == [FORMULA]
    rerun.report(tmp_path / "report.html")
    page.reload()
    expect(page.locator("#questions")).to_contain_text("The data have changed since 2 decisions")
    expect(card(page, SCRIPT)).to_be_visible()
    wanted = {FORMULA: ("remove", WORDS), SCRIPT: ("keep", "fine")}
    assert saved(page) == wanted
    press(page, "They still hold")
    assert rerun.rescore(downloaded(page, "Save the decisions", tmp_path / "later")).tables["applied"].height == 2

    elsewhere = opened(browser, rerun.report(tmp_path / "elsewhere.html"))
    load(elsewhere, earlier)
    press(elsewhere, "No, load nothing")
    assert saved(elsewhere) == {}
    press(elsewhere, "Copy them here")
    assert saved(elsewhere) == wanted

    analysis(tmp_path / data.name, items=f"!{SCRIPT}").report(tmp_path / "report.html")
    page.reload()
    expect(page.locator("#questions")).to_contain_text(f"{SCRIPT} by group: keep. fine")


def test_decisions_are_saved_cleared_loaded_and_rescored(browser, report, result, tmp_path):
    page = opened(browser, report)
    decide(page, FORMULA, "Remove", WORDS)
    decide(page, SCRIPT, "Split")
    wanted = saved(page)
    file = downloaded(page, "Save the decisions", tmp_path)
    assert dict(result.rescore(file).tables["applied"]["item", "decision"].rows()) == {
        FORMULA: "remove",
        SCRIPT: "split",
    }
    for undoes in (True, False):
        page.locator("#clear").click()
        press(page, "Yes, clear them")
        if undoes:
            press(page, "Undo")
            assert saved(page) == wanted
    page.reload()
    assert saved(page) == {}
    load(page, file)
    expect(page.locator("#questions")).to_contain_text("Took 2 decisions")
    assert saved(page) == wanted == {FORMULA: ("remove", WORDS), SCRIPT: ("split", "")}


def test_loading_overwrites_nothing_unasked(browser, report, tmp_path):
    page = opened(browser, report)
    decide(page, FORMULA, "Keep", "mine")
    decide(page, SCRIPT, "Revise", "untouched")
    file = tmp_path / "theirs.csv"
    for text, answer in [
        ("a,b\n1,2", "has no columns named"),
        (f"item,decision\n{FORMULA},drop", "Nothing was loaded"),
    ]:
        file.write_text(text)
        load(page, file)
        expect(page.locator("#questions")).to_contain_text(answer)
    file.write_text(f'Item;Decision;Reasons\n{FORMULA};Remove;né\n"{SCRIPT}";;\nother;keep;\n', encoding="cp1252")
    load(page, file)
    expect(page.locator("#questions")).to_contain_text("not in this report: other")
    assert saved(page)[FORMULA] == ("keep", "mine")
    press(page, "Change to remove")
    assert saved(page) == {FORMULA: ("remove", "né\n[Not taken: keep] mine"), SCRIPT: ("revise", "untouched")}


def test_a_copy_carries_the_decisions_to_another_browser(browser, chromium, report, tmp_path):
    page = opened(browser, report)
    decide(page, SCRIPT, "Revise", f"</script>{WORDS}")
    with chromium.new_context() as colleague:
        theirs = opened(colleague, downloaded(page, "Save a copy to pass on", tmp_path))
        assert saved(theirs) == saved(page) != {}
        decide(theirs, SCRIPT, "Keep", "changed")
        theirs.reload()
        assert saved(theirs) == {SCRIPT: ("keep", "changed")}
        expect(theirs.locator("#questions")).to_be_empty()


def test_a_browser_that_stores_nothing_says_so_and_still_saves(browser, report):
    browser.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page = opened(browser, report)
    decide(page, FORMULA, "Keep", WORDS)
    expect(page.locator("#tally")).to_contain_text("not keeping them")
    assert saved(page) == {FORMULA: ("keep", WORDS)}


def test_a_testlet_is_decided_as_a_whole_or_by_item(browser, data, tmp_path):
    result = analysis(data)
    for row in result._review.rows:
        row.referred_with = "the passage" if row.decision == "review" else None
    page = opened(browser, result.report(tmp_path / "report.html"))
    decide(page, SCRIPT, "Keep", "its own")
    whole = page.locator(".testlet")
    whole.get_by_label("Remove").check()
    whole.locator("textarea").fill("sport")
    assert saved(page) == {SCRIPT: ("remove", "sport\n[Not taken: keep] its own"), FORMULA: ("remove", "sport")}
    card(page, FORMULA).get_by_label("Revise").check()
    expect(whole.locator("input:checked")).to_have_count(0)
    assert saved(page)[FORMULA] == ("revise", "sport")


def test_a_row_opens_its_curves_by_keyboard_and_they_can_be_saved(browser, report):
    page = opened(browser, report)
    fair = SAMPLE.truth.filter(unfair=False)["item"][0]
    link = page.locator("#items").get_by_role("link", name=fair, exact=True)
    link.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("img")).to_be_visible()
    drawing = ElementTree.parse(downloaded(page, f"Save as SVG: {fair} by")).getroot()
    assert "focal" in drawing.itertext()
    picture = downloaded(page, f"Save as PNG: {fair} by").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert len(picture) > 20_000  # not a blank canvas
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    assert len(downloaded(page, "Save as PNG: Effects").read_bytes()) > 20_000


def test_the_table_filters_and_sorts_on_a_phone_and_prints_whole(browser, tmp_path):
    sample = simulated(people=3000, items=30, groups=3, dif_items=6, dif=0.9)
    result = analyzed(sample, method="mh")
    page = opened(browser, result.report(tmp_path / "report.html"))
    page.set_viewport_size({"width": 360, "height": 700})
    table = page.locator("table.items")

    def shown(column):
        return table.locator(f"tbody tr:visible td:nth-child({column})").all_inner_texts()

    table.get_by_role("button", name="Size").click()
    assert shown(5)[0] == "large"
    assert shown(5) == sorted(shown(5), key=["large", "moderate", "negligible", ""].index)
    size = table.locator("tbody td:nth-child(5)").first.bounding_box()
    assert size["x"] + size["width"] <= page.evaluate("document.documentElement.scrollWidth") <= 360
    focal = result.table["focal"][0]
    page.get_by_label("Group", exact=True).select_option(focal)
    page.get_by_label("Higher for", exact=True).select_option("reference")
    wanted = result.table.filter(focal=focal, flagged=True, higher_for="reference")["item"].to_list()
    assert sorted(shown(1)) == sorted(wanted) != []

    page.emulate_media(media="print")
    assert len(shown(1)) == result.table.height
    if shutil.which("pdftotext"):
        printed = subprocess.run(["pdftotext", "-layout", "-", "-"], input=page.pdf(), capture_output=True, check=True)
        sheets = [own for own in printed.stdout.decode().split("\f") if re.search(r"item\d+ +all groups", own)]
        assert len(sheets) > 1
        assert all(re.search("Item +Group +Result", sheet) for sheet in sheets)
