"""TLS, frames and links. It carries bytes between the sites of a roster, and knows nothing of jobs."""
