"""The methods that match people on an observed score."""
