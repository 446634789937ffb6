"""Ring mode. `skmeans.py` is Algorithm 2 of Gheid and Challal (2016), and `rounds/pi_sum.py` is Algorithm 3."""
