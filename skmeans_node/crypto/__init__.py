"""Identities, the roster, masks and keyed randomness."""
