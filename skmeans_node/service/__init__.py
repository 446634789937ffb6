"""A running node as its own people reach it: the process, the control endpoint and its client."""
