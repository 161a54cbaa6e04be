"""Moderated nonlinear factor analysis: an item response model whose likelihood is by person."""
