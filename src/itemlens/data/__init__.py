"""The types that the layers pass: scored responses, and what a method finds in them."""
