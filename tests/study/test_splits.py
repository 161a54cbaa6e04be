"""Studies of a user's own file, split at random."""

import pytest
from helpers import simulated

import itemlens


def study(folder, **condition):
    if not (file := folder / "own.csv").exists():
        simulated(people=1500, items=10, model="graded").data.write_csv(file)
    grid = {"design": "split", "file": str(file), "items": "item*"} | condition
    return {"replicates": 12, "analysis": {"method": "mh"}, "grid": [grid]}


def test_a_split_is_fair_until_dif_is_planted(tmp_path):
    summary = itemlens.run_study(study(tmp_path, dif_items=[0, 1], dif=0.8), tmp_path / "out", jobs=1)
    assert summary["false_flag_rate"].max() < 0.12
    assert summary["power"].to_list() == [None, 1.0]


def test_a_study_of_a_file_that_has_changed_is_not_resumed(tmp_path):
    itemlens.run_study(study(tmp_path), tmp_path / "out", replicates=1, jobs=1)
    simulated(people=1400, items=10, model="graded").data.write_csv(tmp_path / "own.csv")
    with pytest.raises(itemlens.InputError, match=r"other settings|another study"):
        itemlens.run_study(study(tmp_path), tmp_path / "out", replicates=2, jobs=1)
