"""The classical methods of item response theory."""
