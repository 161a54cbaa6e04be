"""Item response models of a set of responses: their specification, their fits, and the effects that they imply."""
