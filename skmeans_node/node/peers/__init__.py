"""What nodes say to each other: the messages, which sites are linked, and what each site offers."""
