"""The `skmeans` command: one file for each subcommand."""
