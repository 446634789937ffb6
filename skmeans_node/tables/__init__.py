"""Users' files and databases to checked numeric columns. Start at `load.py`.

A reader (`delimited`, `workbook`, `columnar`, `sql`) opens a source as a `CellGrid` of raw cells, and `convert`
turns any grid into a `Table`. Nothing is guessed: what has two readings is an error that names the setting
to settle it. No message or note quotes a cell, an id or a password, nor a library's error text, which may.
"""
