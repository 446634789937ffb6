"""What a site has spent, and its record of it: the allowance, the budget and the audit log."""
