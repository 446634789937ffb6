"""`--privacy dp`. `release` alone carries the guarantee; the rest works on what it has already released."""
