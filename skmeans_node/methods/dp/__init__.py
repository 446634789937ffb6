"""`--privacy dp`. `privacy/dp.py` alone carries the guarantee; all here works on what that has already released."""
