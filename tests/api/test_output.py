"""Result folders, and the command around them."""

import errno
import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from helpers import analyzed, command, process, small

import itemlens
from itemlens.methods import REGISTRY

STORED = Path(__file__).parents[1] / "stored"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_rerun_replaces_ours_and_keeps_theirs(tmp_path):
    analyzed(small(), method="logistic,std").save(tmp_path)
    (tmp_path / "minutes.csv").write_text("ours to keep")
    (tmp_path / "std.csv").write_text("a table that the user has annotated")
    analyzed(small(), method="mh").save(tmp_path)
    assert {"logistic.csv", "std.csv"}.isdisjoint(contents(tmp_path))
    assert (tmp_path / "minutes.csv").read_text() == "ours to keep"
    assert (tmp_path / "std.edited-1.csv").read_text() == "a table that the user has annotated"


def test_same_run_gives_the_same_bytes(tmp_path):
    assert contents(analyzed(small()).save(tmp_path / "a")) == contents(analyzed(small(), jobs=1).save(tmp_path / "b"))


def test_an_input_named_like_our_table_is_not_replaced(tmp_path, capsys):
    small().data.write_csv(tmp_path / "items.csv")
    before = contents(tmp_path)
    status, printed = command(capsys, "analyze", tmp_path / "items.csv", "--group", "group", "--out", tmp_path)
    assert (status, contents(tmp_path)) == (2, before)
    assert "items.csv, which itemlens did not write" in printed


def test_unwritable_folder(tmp_path, capsys):
    small().data.write_csv(tmp_path / "data.csv")
    status, printed = command(
        capsys, "analyze", tmp_path / "data.csv", "--group", "group", "--out", tmp_path / "data.csv/out"
    )
    assert status == 2
    assert "Cannot write to" in printed


def test_full_disk_leaves_the_earlier_run_whole(tmp_path, monkeypatch):
    before, calls = contents(analyzed(small(), method="logistic").save(tmp_path)), []

    def fail_late(_):
        calls.append(1)
        if len(calls) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fail_late)
    with pytest.raises(itemlens.InputError, match="No space left"):
        analyzed(small(), method="mh").save(tmp_path)
    assert contents(tmp_path) == before


def test_recorded_command_repeats_the_run(tmp_path, capsys):
    small().data.write_csv(tmp_path / "my data.csv")
    flags = [
        "--items",
        "item*",
        "--group",
        "group",
        "--no-purify",
        "--method",
        "logistic:match=theta",
        "--alpha",
        "0.1",
    ]
    assert command(capsys, "analyze", tmp_path / "my data.csv", *flags, "--out", tmp_path / "a")[0] == 0
    run = itemlens.load(tmp_path / "a").run
    assert (run["format_version"], run["package_version"], len(run["input"]["sha256"])) == (2, itemlens.__version__, 64)
    assert command(capsys, *shlex.split(run["command"])[1:], "--out", tmp_path / "b")[0] == 0
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_load_gives_back_the_table(tmp_path):
    result = analyzed(small(), small().data.rename({"item1": "=SUM(A1)", "item2": "007"}), items="*")
    assert itemlens.load(result.save(tmp_path)).tables["items"].equals(result.table)


def test_folders_of_format_1_open_whole():
    saved = itemlens.load(STORED / "result-1")
    assert {name: table.height for name, table in saved.tables.items()} == {"items": 4, "impact": 1, "mh": 4}
    assert saved.run["settings"]["group"] == ["group"]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"program": "itemlens", "format_version": 3}))
    with pytest.raises(itemlens.InputError, match="later itemlens"):
        analyzed(small(), method="mh").save(tmp_path)


def test_peoples_scores_are_written_only_when_asked_for(tmp_path, capsys):
    small().data.write_csv(tmp_path / "data.csv")
    for flags, written in (([], False), (["--scores"], True), ([], False)):
        status, printed = command(
            capsys, "fit", tmp_path / "data.csv", "--items", "item*", *flags, "--out", tmp_path / "fit"
        )
        assert (status, (tmp_path / "fit/scores.csv").exists()) == (0, written)
    assert "rmsea" in printed


def test_demo_finds_what_it_planted(tmp_path, capsys):
    assert command(capsys, "demo", "--out", tmp_path)[0] == command(capsys, "demo", "--out", tmp_path)[0] == 0
    found = pl.read_csv(tmp_path / "items.csv").filter(method="latent", decision="review")["item"]
    assert found.equals(pl.read_csv(tmp_path / "simulated.truth.csv").filter("unfair")["item"])


def test_simulate_does_not_replace_real_data(tmp_path, capsys):
    (tmp_path / "data.csv").write_text("real")
    assert command(capsys, "simulate", "--out", tmp_path / "data.csv")[0] == 2
    assert (tmp_path / "data.csv").read_text() == "real"


def test_check_and_methods(tmp_path, capsys):
    small().data.write_csv(tmp_path / "data.csv")
    assert "600 people, 8 items" in command(capsys, "check", tmp_path / "data.csv", "--group", "group")[1]
    assert all(name in command(capsys, "methods")[1] for name in REGISTRY)


def test_help_loads_no_numerical_library():
    code = (
        "import sys, itemlens.cli as c; c.run(['analyze', '--help']); sys.exit(bool({'numpy', 'polars', "
        "'rich'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_long_run_shows_progress_and_stops_on_ctrl_c(tmp_path):
    small().data.write_csv(tmp_path / "data.csv")
    method = "separable-bart:draws=100000"
    run = process("analyze", tmp_path / "data.csv", "--group", "group", "--method", method, "--out", tmp_path / "out")
    while "..." not in run.stderr.readline():
        assert run.poll() is None
    run.send_signal(signal.SIGINT)
    started, (_, complaint) = time.monotonic(), run.communicate(timeout=60)
    assert (run.returncode, "Traceback" in complaint, (tmp_path / "out").exists()) == (130, False, False)
    assert time.monotonic() - started < 30
