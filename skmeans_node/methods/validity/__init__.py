"""Whether a job's clusters are real: their silhouette, valleys between them, their stability and their sites."""
