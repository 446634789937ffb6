"""Sealed mode: k-means on additive shares between two holders. `mpc/` has the arithmetic.

`job.py` reads top to bottom as the whole protocol. Every site runs the same code, and no branch or array shape
depends on a value. Shapes: n rows, d features, g columns with gaps, k centres, s starts.
"""
