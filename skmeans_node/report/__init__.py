"""What people get from a job: its files, its summary, its report, and labels for new rows."""
