"""Methods that use an item bank's known parameters."""
