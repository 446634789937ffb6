"""A site on disk: its folder, its settings and its policy."""
