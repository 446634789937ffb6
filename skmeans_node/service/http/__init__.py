"""The node's HTTP API: JSON over TLS, served on the node's own loop."""
