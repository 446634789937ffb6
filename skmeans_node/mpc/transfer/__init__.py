"""Correlated randomness that the two holders make alone, by oblivious transfer.

docs/internals/transfer.md has the protocol.

In a transfer, one holder offers two random pads and the other chooses one. The first does not learn which,
and the second does not learn the other pad. Each transfer costs traffic, so this engine spends exchanges to save them.
"""
