"""Turning what a user typed into a job, and a handful of files into a consortium on this machine."""
