"""How near to the truth of simulated data the score table's cost and gap come. Prints the table of docs/results.md."""

import numpy as np

import itemlens

REPLICATES = 200


def against_the_truth(seed, people, gap):
    sample = itemlens.simulate(seed=seed, people=people, items=20, gap=gap, dif_items=4, dif=0.8)
    impact = itemlens.analyze(sample.data, **sample.settings, method="mh", jobs=1).impact.row(0, named=True)
    points = sample.truth["points"].sum()
    return (
        points,
        impact["score_difference"],
        impact["score_difference_low"] <= points <= impact["score_difference_high"],
        impact["gap_without_flagged"],
        impact["gap_without_flagged_low"] <= -gap <= impact["gap_without_flagged_high"],
    )


print(
    "| People | True gap | True points | Mean `score_difference` | Coverage | Mean `gap_without_flagged` | Coverage |"
)
print("|---|---|---|---|---|---|---|")
for people in (500, 2000, 20_000):
    for gap in (0.5, 1):
        means = np.mean([against_the_truth(seed, people, gap) for seed in range(REPLICATES)], axis=0)
        print(f"| {people:,} | {-gap} | {' | '.join(f'{mean:.2f}' for mean in means)} |")
