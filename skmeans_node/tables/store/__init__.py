"""Converted rows in memory or on disk, and the search for repeats among them. Importing it needs no PyArrow."""
