"""From responses and methods to decisions: screening, anchor search, multiplicity, and the effect on scores."""
