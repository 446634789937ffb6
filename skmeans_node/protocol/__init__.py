"""The algorithms. Every site runs the same coroutines; nothing here touches a socket, a clock or a file.

Start at `skmeans.py` (Algorithm 2 of the paper) and `pi_sum.py` (Algorithm 3).
"""
