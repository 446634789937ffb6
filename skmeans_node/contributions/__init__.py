"""Rows that contributors send once, as shares, to two holders. Nothing here touches a socket, a clock or a file.

`terms` are what everyone agrees on, and `invitation` is what a contributor gets and sends. In a job, `check`
finds the bad contributions on shares, `fences` and `summary` measure the rest, and `cells` puts them on the job's grid.
"""
