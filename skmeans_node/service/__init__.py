"""A running node and the ways to reach it: the HTTP API, its client, the console, and `local`."""
