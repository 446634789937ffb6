"""What a job finds out besides its centres. `analysis.py` says how to write one."""
