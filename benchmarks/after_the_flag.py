"""The figures of docs/after-the-flag.md, from simulated data: python benchmarks/after_the_flag.py TASK [REPLICATES]

The tasks are features, distractors, chances, gap and million, whose number is that of the items.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, softmax

import itemlens


def answers(rng, people, shifts, gap, guessing=0.0):
    """Right or wrong, the group (1 for focal) and the ability. A shift is in logits, towards the focal group."""
    focal = np.arange(people) % 2
    ability = rng.normal(size=people) + gap * (0.5 - focal)
    slopes = rng.uniform(0.8, 2, len(shifts))
    logits = slopes * (ability[:, None] - rng.normal(0, 0.8, len(shifts))) + np.outer(focal - 0.5, shifts)
    return rng.random(logits.shape) < guessing + (1 - guessing) * expit(logits), focal, ability


def names(count):
    return [f"q{number:02}" for number in range(1, count + 1)]


def frame(cells, focal):
    table = pl.DataFrame(cells.astype(np.int8) if cells.dtype == bool else cells, names(cells.shape[1]), orient="row")
    return table.with_columns(group=np.array(["reference", "focal"])[focal])


def with_features(seed, people=4000, worth=0.25, own_sd=0.15):
    """48 items. The open ones are harder for the focal group; domain, words and position are idle."""
    rng = np.random.default_rng(seed)
    info = pl.DataFrame(
        {
            "item": names(48),
            "format": rng.permutation(["open", "closed"] * 24),
            "domain": rng.permutation(["algebra", "data", "geometry", "number"] * 12),
            "words": rng.integers(10, 80, 48),
            "position": np.arange(1, 49),
        }
    )
    shifts = rng.normal(0, own_sd, 48) - worth * (info["format"] == "open").to_numpy()
    right, focal, _ = answers(rng, people, shifts, gap=0.5)
    return frame(right, focal), info


def with_distractors(seed, people, guessing=0.0, pull=0.0):
    """20 items with the key A, under a gap of 1 SD. Abler people prefer some distractors, and the first two items are
    harder for the focal group. `pull` draws that group to B of the last item."""
    rng = np.random.default_rng(seed)
    right, focal, ability = answers(rng, people, np.where(np.arange(20) < 2, -0.8, 0), 1.0, guessing)
    appeal = rng.normal(0, 0.3, (20, 3)) + ability[:, None, None] * np.array([-0.7, 0, 0.7])
    appeal[:, -1, 0] += pull * focal
    wrong = (rng.random((people, 20, 1)) > softmax(appeal, axis=2).cumsum(axis=2)[..., :2]).sum(axis=2)
    return frame(np.where(right, "A", np.array(list("BCD"))[wrong]), focal)


KEY = dict.fromkeys(names(20), "A")


def analyzed(data, method="latent", **settings):
    return itemlens.analyze(data, "q*", "group", method=method, jobs=1, progress=False, **settings)


def rate(by_replicate):
    """A mean, with its Monte Carlo error."""
    return f"{np.mean(by_replicate):.3f} ± {np.std(by_replicate, ddof=1) / np.sqrt(len(by_replicate)):.3f}"


def features(replicates):
    figures = []
    for seed in range(replicates):
        data, info = with_features(seed)
        table = analyzed(data, item_info=info).tables["features"]
        real = table.filter(level="open").row(0, named=True)
        idle = table.filter(pl.col("level").is_in(["(all)", "(per unit)"]))["p"] < 0.05
        covers = real["ci_low"] <= -0.25 <= real["ci_high"]
        figures.append([idle.mean(), real["p"] < 0.05, real["q"] < 0.05, real["effect"], covers, real["tau"]])
    labels = ["idle, p < .05", "real, p < .05", "real, q < .05", "effect", "coverage", "tau"]
    for label, column in zip(labels, np.transpose(figures), strict=True):
        print(f"| {label} | {rate(column)} |")


def distractors(replicates):
    for people, guessing, count in ((600, 0, replicates), (3000, 0.2, replicates), (30_000, 0.2, replicates // 4)):
        level = []
        power = []
        for seed in range(count):
            table = analyzed(with_distractors(seed, people, guessing, pull=0.6), key=KEY).tables["options"]
            level.append((table.filter(pl.col("item") != "q20")["p"] < 0.05).mean())
            power.append((table.filter(item="q20", option="B")["p"] < 0.05).any())
        print(f"| {people:,} | {guessing} | {count} | {rate(level)} | {rate(power)} |")


def true_shifts(rng, kind, count):
    if kind == "normal":
        return rng.normal(0, 0.35, count)
    unfair = rng.random(count) < 0.2
    sizes = rng.normal(0, 0.8, count) if kind == "few, either way" else np.full(count, -0.7)
    return np.where(unfair, sizes, rng.normal(0, 0.05, count))


def chances(replicates):
    """With binary 2PL items, a shift of 1 / 2.35 logits is moderate."""
    bands = [(0, 0.1), (0.1, 0.3), (0.3, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1.01)]
    found = {}
    for kind in ("normal", "few, either way", "few, one way"):
        for seed in range(replicates):
            rng = np.random.default_rng([seed, len(kind)])
            shifts = true_shifts(rng, kind, 20)
            right, focal, _ = answers(rng, (300, 600, 1200)[seed % 3], shifts, gap=0.5)
            table = analyzed(frame(right, focal)).tables["chances"].sort("item")
            is_moderate = np.abs(shifts[np.isin(names(20), table["item"])]) >= 1 / 2.35
            found.setdefault(kind, []).append((table["chance"].to_numpy(), is_moderate))
    found["all three"] = [entry for entries in found.values() for entry in entries]
    for kind, entries in found.items():
        cells = []
        for low, high in bands:
            inside = [(chance >= low) & (chance < high) for chance, _ in entries]
            counts = np.sum(inside, axis=1)
            given, true = np.array(
                [np.array(entry)[:, own].sum(axis=1) for entry, own in zip(entries, inside, strict=True)]
            ).T
            share = true.sum() / counts.sum()
            error = np.sqrt(((true - share * counts) ** 2).sum()) / counts.sum()  # a test's items are not independent
            cells.append(f"{given.sum() / counts.sum():.2f}: {share:.2f} ± {error:.2f}")
        print(f"| {kind} | {' | '.join(cells)} |")


def gap(replicates):
    """The groups are equally able, so any gap is false."""
    gaps = []
    for seed in range(replicates):
        right, focal, ability = answers(np.random.default_rng(seed), 4000, np.where(np.arange(20) < 4, -0.8, 0), 0.0)
        scores = analyzed(frame(right, focal)).scores().select("ability", "adjusted").to_numpy()
        errors = scores - ability[:, None]
        gaps.append(errors[focal == 1].mean(axis=0) - errors[focal == 0].mean(axis=0))
    for name, column in zip(("ability", "adjusted"), np.transpose(gaps), strict=True):
        print(f"| {name} | {rate(column)} |")


def million(items):
    import resource

    from measure import ITEMLENS, measure

    rng = np.random.default_rng(1)
    shifts = np.where(np.arange(items) < 4, -0.8, 0)
    right, focal, _ = answers(rng, 1_000_000, shifts, 0.5)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = frame(right, focal).with_columns(id="P" + pl.Series(rng.permutation(1_000_000)).cast(pl.String))
        data.write_csv(folder / "answers.csv")
        analyzed(folder / "answers.csv", "mh", id="id", cut_score=items // 2).save(folder / "review")
        (folder / "decisions.csv").write_text("item,decision\nq01,remove\nq02,remove\nq03,split\nq04,split\n")
        arguments = ["rescore", "review", "--decisions", "decisions.csv", "--out", "final", "--jobs", "1"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        measured = measure([*ITEMLENS, *arguments], cwd=folder)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"| 1,000,000 x {items} | {cpu:.1f} s of CPU | {measured.seconds:.1f} s | {measured.megabytes:.0f} MiB |")


if __name__ == "__main__":
    tasks = {features: 300, distractors: 48, chances: 150, gap: 30, million: 60}
    task = next(task for task in tasks if task.__name__ == sys.argv[1])
    task(int(sys.argv[2]) if len(sys.argv) > 2 else tasks[task])
