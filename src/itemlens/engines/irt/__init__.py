"""Item response models, fitted by marginal maximum likelihood on a grid of abilities."""
