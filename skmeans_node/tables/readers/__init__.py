"""Each kind of file or database, opened as a `CellGrid`. `layout` and `strays` serve text files and workbooks alike."""
