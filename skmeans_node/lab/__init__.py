"""The simulator and the leak test. No node imports them."""
