"""Plays a curious site against simulated jobs, on tables that the user holds. No node imports it."""
