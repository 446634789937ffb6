"""From a table's cells to the features that are clustered, and back."""
