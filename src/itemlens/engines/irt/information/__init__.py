"""How precisely a fit is known."""
