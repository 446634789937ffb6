"""What a column's raw cells mean, whichever reader they came from: numbers, units, levels and missing values."""
