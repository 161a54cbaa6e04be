"""Simple separable DIF, after Suk and Lyu's basketball item. The data are simulated.

An algebra item is set in a basketball game. Boys and girls are equally able, and nothing confounds gender, but only
the boys know the game.
"""

import numpy as np
import polars as pl

import itemlens
from itemlens.methods import Separable

rng = np.random.default_rng(1)
is_boy, algebra = rng.random(4000) < 0.5, rng.normal(size=4000)
knows_basketball = is_boy
data = pl.DataFrame(
    {
        "gender": np.where(is_boy, "boys", "girls"),
        "algebra": algebra,
        "basketball": rng.logistic(size=4000) < algebra - 0.4 + 0.8 * knows_basketball,
    }
)

method = Separable(estimand="simple", component="familiarity with basketball")
result = itemlens.analyze(data, "basketball", "gender", reference="boys", ability="algebra", method=method)
print(result.explain("basketball"))
result.report("basketball.html")
