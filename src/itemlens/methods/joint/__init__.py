"""Methods that take several background variables at once."""
