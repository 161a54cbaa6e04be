"""The default method: its test, its anchor rule, and its search for what answers share besides ability."""
