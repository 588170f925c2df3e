"""Several runs: what is kept of each, which belong together, and how they rank."""
