"""General separable DIF, after Suk and Lyu's bicycle item. The data are simulated.

English learners meet a barrier in class, which lowers their algebra ability. Two items are studied:

- `bicycle` needs the words "bicycle" and "tricycle", which learners do not know. It is unfair.
- `mortgage` is easier for richer pupils, whatever their language, and learners are poorer. Mantel-Haenszel flags it
  for that reason alone, and `separable` clears it.
"""

import numpy as np
import polars as pl

import itemlens
from itemlens.methods import Separable

rng, people = np.random.default_rng(1), 6000
income, immigrant = rng.normal(size=people), rng.random(people) < 0.3
is_learner = rng.logistic(size=people) < -0.8 - 0.9 * income + 1.2 * immigrant
algebra = rng.normal(0.3 * income - 0.5 * is_learner)
logits = {f"anchor{number}": 1.4 * (algebra - level) for number, level in enumerate(np.linspace(-1.5, 1.2, 20), 1)}
logits["bicycle"] = algebra + 0.5 - 0.7 * is_learner - 0.2 * immigrant
logits["mortgage"] = algebra + 0.9 * income
data = pl.DataFrame({name: rng.logistic(size=people) < logit for name, logit in logits.items()}).with_columns(
    language=pl.Series(np.where(is_learner, "learner", "native")), income=income, immigrant=immigrant
)

method = Separable(component="vocabulary familiarity", ability_component="classroom learning barrier")
result = itemlens.analyze(
    data, group="language", reference="native", covariates="income,immigrant", anchor="anchor*", method=[method, "mh"]
)
print(result.table.filter(pl.col("item").is_in(["bicycle", "mortgage"]))["item", "method", "decision", "effect", "q"])
result.report("bicycle.html")
