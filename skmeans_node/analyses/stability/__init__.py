"""How well each cluster comes back when the rows are resampled, as in Hennig (2007)."""
