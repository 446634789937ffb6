"""A site's pass over its own rows."""
