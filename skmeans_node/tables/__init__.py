"""Users' files and databases to checked numeric columns. Start at `load.py`.

One of the `readers` opens a source as a `CellGrid` of raw cells. `convert` turns any grid into a `Table`: `cells` says
what each cell means, and `store` keeps the result. What has two readings is an error that names the setting to
settle it. No message or note quotes a cell, an id or a password, nor a library's error text, which may. The one
exception is a suspected code for missing values, which only the site itself is shown.
"""
