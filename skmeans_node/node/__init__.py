"""A site's node: its jobs, what they have spent, its dealings with other sites, and its stored state."""
