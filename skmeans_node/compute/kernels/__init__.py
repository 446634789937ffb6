"""The compiled loops. They check no bounds: `compute.local` sizes every array that they get."""
