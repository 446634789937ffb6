"""The compiled loops. They check no bounds: `compute.shard` sizes every array that they get."""
