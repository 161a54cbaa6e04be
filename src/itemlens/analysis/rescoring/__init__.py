"""Score people again once items are removed or split."""
