"""Separable DIF (Suk and Lyu): the part of a group difference, at each ability, that confounders do not explain."""
