"""What a job asks and returns: its options, its model, the stated limits and the errors."""
