"""The search for the cut at which the items of a node differ most."""
