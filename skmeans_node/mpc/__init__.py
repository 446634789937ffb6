"""Computing on additive shares modulo 2^64 between two holders. Nothing here knows of k-means."""
