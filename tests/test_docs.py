"""The manual's examples run, its links lead somewhere, and its tables of facts match the code."""

import re
import runpy
import shlex
from dataclasses import fields
from pathlib import Path

import pytest
from helpers import command

from itemlens import limits
from itemlens.methods import REGISTRY
from itemlens.methods.base import Feature
from itemlens.settings import DataSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml file=\S+)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/make_data.py"))
    for kind, code in BLOCK.findall(page.read_text()):
        if kind == "python":
            exec(code, {"__name__": "__main__"})
        elif kind == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                status, printed = command(capsys, *arguments)
                assert (program, status) == ("itemlens", 0), printed
        else:
            Path(kind.partition("=")[2]).write_text(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not heading or f"# {heading.replace('-', ' ')}\n" in linked.read_text().lower().replace("-", " ")


def test_table_of_what_methods_support():
    for name, method in REGISTRY.items():
        row = " | ".join("yes" if feature in method.supports else "" for feature in Feature)
        assert f"| `{name}` | {row} |" in (ROOT / "docs/choosing.md").read_text()


LIMITS = {
    "People": "PEOPLE",
    "Items": "ITEMS",
    "Answers": "ANSWERS",
    "Groups in one variable": "GROUPS",
    "Score categories of an item": "CATEGORIES",
    "Different raw answers to an item": "RAW_VALUES",
    "Points on an item": "POINTS",
    "Factors": "FACTORS",
    "Covariate columns, counting each category": "COVARIATE_COLUMNS",
    "Effects in a [joint model](joint.md)": "JOINT_EFFECTS",
    "Replicate weights or zones": "REPLICATES",
    "Bytes in a file, also once unpacked": "FILE_BYTES",
    "Bytes in a workbook once unpacked": "UNPACKED_WORKBOOK_BYTES",
    "Cells in a worksheet": "WORKBOOK_CELLS",
    "Bytes in a TOML file": "SETTINGS_BYTES",
}


def test_table_of_limits():
    table = (ROOT / "docs/input.md").read_text().partition("## Limits")[2]
    stated = {
        LIMITS[what.partition(":")[0]]: number for what, number in re.findall(r"^\| (.+) \| ([0-9,]+) \|$", table, re.M)
    }
    assert stated == {name: f"{getattr(limits, name):,}" for name in filter(str.isupper, dir(limits))}


def test_every_flag_about_input_is_in_the_manual():
    page = (ROOT / "docs/input.md").read_text()
    assert {f"--{field.name.replace('_', '-')}" for field in fields(DataSettings)} <= set(
        re.findall(r"--[a-z-]+", page)
    )


def test_basketball_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(ROOT / "examples/basketball.py"))["result"]
    assert "easier for the boys group" in result.explain("basketball")


def test_bicycle_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = runpy.run_path(str(ROOT / "examples/bicycle.py"))["result"].table
    assert table.filter(item="mortgage")["method", "decision"].rows() == [("separable", "pass"), ("mh", "review")]
    assert table.filter(item="bicycle")["decision"].to_list() == ["review", "review"]
