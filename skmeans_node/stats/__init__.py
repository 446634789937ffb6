"""One file for each pooled statistic. Each is a `rounds.query.Query`."""
