"""What a result says, with no markup: blocks, numbers in words, the geometry of charts, and a view of a model."""
