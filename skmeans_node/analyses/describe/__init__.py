"""`skmeans describe`: the pooled columns, before anything is clustered."""
