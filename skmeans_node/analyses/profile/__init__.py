"""Each column by cluster: the Table 1 of a paper, its tests, its charts and profile.csv."""
