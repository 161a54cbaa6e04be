"""Files as people save them give the result of the clean one, or a message that names the cause."""

import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from helpers import analyzed, command, simulated, small

import itemlens
from itemlens import limits

DATA = simulated(people=120, items=5, missing=0.05).data.with_columns(pl.col("group").replace({"focal": "Müller"}))
CLEAN = DATA.write_csv()
HEADER, *ROWS = CLEAN.splitlines()


def table_of(source, **settings):
    return itemlens.analyze(
        source, **{"items": "item*", "group": "group", "reference": "reference", "method": "mh"} | settings
    ).table


def saved(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def lines(*listed):
    return "\n".join(listed) + "\n"


TEXTS = {
    "semicolons and decimal commas": DATA.cast(dict.fromkeys(DATA.columns[1:], pl.Float64)).write_csv(
        separator=";", decimal_comma=True
    ),
    "tabs": DATA.write_csv(separator="\t"),
    "bars": DATA.write_csv(separator="|"),
    "spaces": DATA.write_csv(separator=" ", null_value="NA"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title rows": lines("Item responses, by group", "", "Exported 2020", HEADER, *ROWS),
    "separator hint": lines("sep=,", HEADER, *ROWS),
    "empty rows": lines(HEADER, "", *ROWS[:9], ",,,,,", "  ", *ROWS[9:], "", ""),
    "trailing separators": lines(HEADER, *(row + "," for row in ROWS)),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": DATA.write_csv(quote_style="always"),
    "true and false": DATA.cast(dict.fromkeys(DATA.columns[1:], pl.Boolean)).write_csv().replace("true", "TRUE"),
    "NA": DATA.write_csv(null_value="NA"),
    "row names": DATA.with_row_index("").write_csv(),
    "a comment over two lines": DATA.with_columns(comment=pl.lit('one, "two"\nthree')).write_csv(),
    "a row of totals": lines(HEADER, *ROWS, ",61,57,40,33,70"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(tmp_path, name):
    assert table_of(saved(tmp_path, TEXTS[name])).equals(table_of(DATA))


def test_names_in_another_case(tmp_path):
    table = table_of(saved(tmp_path, lines(HEADER.upper(), *ROWS)), reference="Reference ")
    assert table["effect"].equals(table_of(DATA)["effect"])


def as_pandas(data):
    return pd.DataFrame({column.name: column.to_numpy() for column in data.get_columns()})


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)


WRITERS = {
    "parquet": DATA.write_parquet,
    "xlsx": lambda path: workbook(path, Notes=[["About"]], Data=[["A title"], [], DATA.columns, *DATA.rows()]),
    "sav": lambda path: pyreadstat.write_sav(as_pandas(DATA), path),
    "dta": lambda path: pyreadstat.write_dta(as_pandas(DATA), path),
    "xpt": lambda path: pyreadstat.write_xport(as_pandas(DATA), path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats(tmp_path, suffix):
    WRITERS[suffix](tmp_path / f"data.{suffix}")
    assert table_of(tmp_path / f"data.{suffix}").equals(table_of(DATA))


def test_pandas_in_gives_pandas_out():
    frame = as_pandas(DATA).astype({"item1": "Int64", "item2": "boolean", "item3": object, "group": "category"})
    before, table = frame.copy(), table_of(frame)
    assert isinstance(table, pd.DataFrame)
    assert table["effect"].tolist() == table_of(DATA)["effect"].to_list()
    assert frame.equals(before)


def test_spss_value_labels_and_user_missing_codes(tmp_path):
    coded = DATA.with_columns(pl.col("^item.*$").fill_null(9), group=pl.when(group="reference").then(1).otherwise(2))
    pyreadstat.write_sav(
        as_pandas(pl.concat([coded, coded[:3].with_columns(group=99)])),
        tmp_path / "data.sav",
        variable_value_labels={"group": {1: "reference", 2: "Müller", 99: "refused"}},
        missing_ranges={name: [{"lo": 8, "hi": 9}] for name in DATA.columns[1:]} | {"group": [99]},
    )
    assert table_of(tmp_path / "data.sav").equals(table_of(DATA))
    assert table_of(tmp_path / "data.sav", reference=1).equals(table_of(DATA))


def test_answers_in_words():
    sample = simulated(people=200, items=5, model="graded", categories=3)
    worded = sample.data.with_columns(
        pl.col("^item.*$").cast(str).replace({"0": "Never", "1": "some days", "2": "Often"})
    )
    with pytest.raises(itemlens.InputError, match="--levels"):
        table_of(worded)
    assert table_of(worded, levels="never,some days,often").equals(table_of(sample.data))


BAD = {
    "empty file": ("", [], "data.csv is empty"),
    "header alone": (lines(HEADER), [], "has a header but no rows"),
    "wrong column": (CLEAN, ["--group", "gruop"], 'no column "gruop". Did you mean "group"?'),
    "wrong items": (CLEAN, ["--items", "item1:iten5"], 'no column "iten5". Did you mean "item5"?'),
    "wrong label": (CLEAN, ["--reference", "referense"], 'Did you mean "reference"?'),
    "short row": (lines(HEADER, *ROWS[:5], "reference,1,0", *ROWS[5:]), [], "line 7 has 3 fields"),
    "long row": (lines("Title", HEADER, ROWS[0], ROWS[1] + ",1"), [], "line 4 has 7 fields"),
    "one group": (lines(HEADER, *ROWS[:40]), [], 'group has only "reference" (40)'),
    "a slip": (
        lines(HEADER, "", *ROWS[:3], "reference,1,l,0,0,1", *ROWS[3:]),
        [],
        'item2 has the value "l" 1 time (first at data.csv, line 6)',
    ),
    "part marks": (lines(HEADER, "reference,0.5,1,0,0,1", *ROWS), [], "not a whole number"),
    "not text": (bytes(range(64)) * 9, [], "data.csv is not text"),
    "wrong method": (CLEAN, ["--method", "latnet"], 'Did you mean "latent"?'),
    "wrong option": (CLEAN, ["--method", "forest:tres=5"], 'Did you mean "trees"?'),
    "bad number": (CLEAN, ["--alpha", "5"], "alpha is 5.0. It must be from"),
    "cut out of range": (CLEAN, ["--cut-score", "50"], "totals run from 0 to 5"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_gets_one_message_and_no_output(tmp_path, capsys, name):
    content, more, message = BAD[name]
    group = [] if "--group" in more else ["--group", "group"]
    status, printed = command(capsys, "analyze", saved(tmp_path, content), *group, *more, "--out", tmp_path / "out")
    assert (status, printed.count("Error:")) == (2, 1)
    assert message in printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta", "sas7bdat"])
def test_damaged_files(tmp_path, suffix):
    with pytest.raises(itemlens.InputError, match=f"cannot be read as a .{suffix} file"):
        table_of(saved(tmp_path, CLEAN, f"data.{suffix}"))


def test_two_sheets_with_the_data_need_a_choice(tmp_path):
    workbook(tmp_path / "data.xlsx", Spring=[DATA.columns, *DATA.rows()], Autumn=[DATA.columns, *DATA.rows()[20:]])
    with pytest.raises(itemlens.InputError, match="--sheet"):
        table_of(tmp_path / "data.xlsx")
    assert table_of(tmp_path / "data.xlsx", sheet="spring").equals(table_of(DATA))


def test_workbook_that_unpacks_to_a_huge_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_WORKBOOK_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "data.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (2 << 20))
    with pytest.raises(itemlens.InputError, match="unpacked: 2,097,152, and the limit is"):
        table_of(tmp_path / "data.xlsx")


def test_workbook_with_a_stray_cell_far_away(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "group")
        sheet.write(1_000_000, 16_000, 1)
    with pytest.raises(itemlens.InputError, match="stray cells"):
        table_of(tmp_path / "data.xlsx")


@pytest.mark.parametrize(
    ("limit", "value"), [("PEOPLE", 100), ("ITEMS", 4), ("ANSWERS", 300), ("GROUPS", 1), ("FILE_BYTES", 99)]
)
def test_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(itemlens.InputError, match=f"and the limit is {value}"):
        table_of(saved(tmp_path, CLEAN))


def test_a_quantity_as_a_group_is_pointed_out():
    with pytest.raises(itemlens.InputError, match="--continuous age"):
        table_of(DATA.with_columns(age=np.arange(120) % 60), group="age", reference=None)


def test_a_group_labelled_reference_is_the_default_reference():
    data = small().data.with_columns(group=np.repeat(["Reference", "other"], [200, 400]))
    assert set(analyzed(small(), data, reference=None, method="mh").table["reference"]) == {"Reference"}
