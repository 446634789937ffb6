"""What a job tells of its columns besides the centres: by cluster in a profile, or overall in a description."""
