"""Whether a job's clusters are real: their silhouette, the valleys between them, and how far they follow the sites."""
