"""Correlated randomness from a third site. It is cheap, so this engine spends it to save exchanges."""
