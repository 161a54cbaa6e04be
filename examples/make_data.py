"""Write the simulated files that the manual's commands use into the current folder."""

import numpy as np
import polars as pl
import pyreadstat

import itemlens
from itemlens.simulation.background import with_background
from itemlens.simulation.programmes import banked_test, panel

rng = np.random.default_rng(1)
items = pl.col("^item.*$")

# A test in three booklets, answered with option letters by pupils of sampled schools.
test = itemlens.simulate(people=2400, items=18, booklets=3, schools=160, gap=0.3, dif_items=2, dif=1.1)
key = dict(zip(test.settings["items"], rng.choice(list("ABCD"), 18).tolist(), strict=True))
letters = [
    pl.when(pl.col(name) == 1)
    .then(pl.lit(right))
    .when(pl.col(name) == 0)
    .then(pl.Series(rng.choice([option for option in "ABCD" if option != right], 2400)))
    .alias(name)
    for name, right in key.items()
]
language = pl.col("group").replace({"reference": "native", "focal": "learner"})
test.data.with_columns(*letters, language=language).drop("group").write_csv("answers.csv")
pl.DataFrame({"item": list(key), "key": list(key.values())}).write_csv("key.csv")

# A symptom scale coded 1 to 5 in an SPSS file, with 9 declared as missing.
scale = itemlens.simulate(people=800, items=10, model="graded", gap=0.2, dif_items=1, dif=1.0, missing=0.02)
coded = scale.data.select(
    ((items + 1).fill_null(9).cast(float)).name.map(lambda name: f"Q{int(name[4:])}"),
    sex=pl.when(group="reference").then(1.0).otherwise(2.0),
    age=rng.integers(18, 80, 800).astype(float),
)
pyreadstat.write_sav(
    coded,
    "scale.sav",
    variable_value_labels={"sex": {1: "male", 2: "female"}},
    missing_ranges={f"Q{number}": [9] for number in range(1, 11)},
)

# Scored right or wrong, with two covariates that affect both the group and the studied item.
itemlens.simulate(design="confounded", people=2000, items=13, effect=0.6).save("scored.csv")

# A fixed form and an adaptive test, with their banks. In each, q1 and q2 are unfair, and q3 and q4 have drifted.
for answers, bank, size in (("form", "bank", {"items": 20}), ("adaptive", "pool", {"items": 40, "length": 10})):
    banked = banked_test(rng, 3000, gap=0.5, dif_items=2, drift_items=2, shift=0.9, **size)
    banked.data.write_csv(f"{answers}.csv")
    banked.bank.write_csv(f"{bank}.csv")

# A trial with two waves, stacked and wide. The treated arm improves, and comes to answer q1 differently.
trial = panel(rng, 600, 8, shifted_items=1, shift=1.5, only_treated=True)
trial.write_csv("trial.csv")
trial.pivot("wave", index=["id", "arm"]).write_csv("trial_wide.csv")

# Two items grow harder with age, and being partnered goes with age.
with_background(1, 2000, 10, dif=lambda people: (49 - people["age"]) / 25).write_csv("survey.csv")
print("Wrote the manual's files into this folder. All are simulated.")
