"""Turning a handful of files into a consortium on this machine."""
