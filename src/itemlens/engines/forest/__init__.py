"""Random forests on binned columns: one tree grower, and the forests that the DIF methods need."""

from itemlens.engines.forest.accuracy import ClassAccuracy, ValueAccuracy, class_accuracy, value_accuracy
from itemlens.engines.forest.held_out import HeldOutLosses, held_out_losses
from itemlens.engines.forest.honest import causal_forest, regression_forest
from itemlens.engines.forest.importance import ShuffleImportance, shuffle_importance

__all__ = [
    "ClassAccuracy",
    "HeldOutLosses",
    "ShuffleImportance",
    "ValueAccuracy",
    "causal_forest",
    "class_accuracy",
    "held_out_losses",
    "regression_forest",
    "shuffle_importance",
    "value_accuracy",
]
