"""Random-forest DIF, as published and calibrated."""
