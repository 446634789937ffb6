"""Sealed mode: k-means on additive shares modulo 2^64, between two holders, with a dealer's randomness.

`job.py` reads top to bottom as the whole protocol. Every site runs the same code, and no branch or
array shape depends on a value. Shapes: n rows, d features, k centres, s starts.
"""
