"""Users' files and databases to checked numeric columns. Start at `load.py`.

A reader (`delimited`, `workbook`, `columnar`, `frames`, `statistical`, `sql`) opens a source as a `CellGrid` of raw
cells, and `convert` turns any grid into a `Table`. What has two readings is an error that names the setting to
settle it. No message or note quotes a cell, an id or a password, nor a library's error text, which may. The one
exception is a suspected code for missing values, which only the site itself is shown.
"""
