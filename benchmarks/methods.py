"""Each method beside its fastest peer."""

import json
import sys
from functools import cache

import numpy as np
import polars as pl
from cases import CASES
from measure import HERE, SHARED, markdown, measure, peer, seconds, through_the_command_line

import itemlens

HEADER = [
    "Method",
    "Data",
    "Python, s",
    "MB",
    "Command, s",
    "MB",
    "Fastest peer",
    "s",
    "MB",
    "Ratio",
    "Goal",
    "Same result",
]
_SHAPES = {
    "model": "ordered",
    "missing": "30% missing",
    "groups": "40 groups",
    "focal_share": "2% focal",
    "factors": "{} factors",
}
peer = cache(peer)


@cache
def _prepared(scratch, scenario, shared_file):
    """The data's path without its suffix, its settings and its description."""
    chosen, stem = dict(scenario), scratch / f"data{len(list(scratch.iterdir()))}"
    if shared_file and (real := SHARED / f"{shared_file}.csv").exists():
        read = pl.read_csv(real)
        data = read.select((pl.col("^R.*$") - 1).name.prefix("item"), group="gender")
        settings, described = {"items": "item*", "group": "group"}, real.name
    else:
        simulated = itemlens.simulate(**chosen)
        data, settings = simulated.data, simulated.settings
        described = ", ".join(
            [
                f"{chosen['people']:,} x {chosen['items']}",
                *(_SHAPES[key].format(chosen[key]) for key in chosen if key in _SHAPES),
            ]
        )
    data.write_csv(stem.with_suffix(".csv"))
    data.write_parquet(stem.with_suffix(".parquet"))
    return stem, settings, described


def _agreement(case, ours, theirs):
    if not case.compare:
        return "other task"
    ours, theirs = np.array(ours[: len(theirs)], float), np.array(theirs, float)
    if case.tolerance < 0:
        correlation = np.corrcoef(ours, theirs)[0, 1]
        return f"{'r' if correlation >= -case.tolerance else '**no**: r'} = {correlation:.3f}"
    gap = np.abs(ours - theirs).max() / np.abs(theirs).max()
    return f"{'within' if gap <= case.tolerance else '**no**: off by'} {max(gap, 1e-9):.0e}"


def _row(case, scratch, with_command):
    stem, hints, described = _prepared(scratch, tuple(case.scenario.items()), case.shared_file)
    settings = hints | case.settings | ({} if case.method in ("default", "fit") else {"method": case.method})
    request = json.dumps({"verb": case.verb, "settings": settings, "compare": case.compare})
    ours = measure([sys.executable, HERE / "ours.py", stem.with_suffix(".parquet"), request])
    row = [case.method.partition(":")[0], described, seconds(ours.reported["seconds"]), f"{ours.megabytes:.0f}", "", ""]
    if with_command:
        whole = through_the_command_line(case.verb, stem.with_suffix(".csv"), settings)
        row[-2:] = seconds(whole.seconds), f"{whole.megabytes:.0f}"
    if not case.peers:
        return row + [""] * 6
    timings = {task: peer(task, stem.with_suffix(".csv"), case.share) for task in case.peers}
    task, fastest = min(timings.items(), key=lambda pair: pair[1].reported["seconds"])
    ratio, scaled = (
        fastest.reported["seconds"] / ours.reported["seconds"],
        "*" * (case.share < 1 and "PyPI" not in task),
    )
    return [
        *row,
        task.split()[0].replace("-mirt", " mirt"),
        seconds(fastest.reported["seconds"]) + scaled,
        f"{fastest.megabytes:.0f}",
        f"{ratio:.1f}" if ratio >= case.target else f"**{ratio:.2f}**",
        f"{case.target:g}",
        _agreement(case, ours.reported["values"], fastest.reported["values"]),
    ]


def table(scratch, only, with_command):
    rows = []
    for case in CASES:
        if not only or case.method.partition(":")[0] in only:
            rows.append(_row(case, scratch, with_command))
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    return markdown(HEADER, rows)
