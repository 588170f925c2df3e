"""Numbers in, findings out: one pure function for each check."""
