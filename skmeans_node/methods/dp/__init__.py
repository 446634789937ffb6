"""`--privacy dp`. `level` alone carries the guarantee; the rest works on what it has already released."""
