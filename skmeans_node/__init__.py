"""k-means over tables that never leave their sites."""
