"""What a site does to its numbers before they enter a sum."""
