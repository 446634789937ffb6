"""The pooled statistics that several methods or analyses share. Each is a `rounds.query.Query`."""
