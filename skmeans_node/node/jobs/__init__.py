"""A job at one site, from its arrival to its end."""
