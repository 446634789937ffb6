"""Rows that contributors send once, as shares, to two holders. Nothing here touches a socket, a clock or a file.

`terms` and `invitation` are what everyone agrees on, and `upload` is what a contributor sends. In a job, `check`
finds the bad contributions on shares, `fences` and `moments` measure the rest, and `cells` puts them on the job's grid.
"""
