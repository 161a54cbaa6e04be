"""Simulation studies and power planning: many simulated data sets, each analysed as a user would."""
