"""A frozen model on other rows: how they fall into its clusters, and how like its own rows they are."""
