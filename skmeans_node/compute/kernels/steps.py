"""A constant that a kernel shares with its callers. It stands here so that a change makes the kernels compile anew."""

FINE_STEPS = 2**16  # in a step, where a sum keeps the remainders too
