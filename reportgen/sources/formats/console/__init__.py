"""Reads what the Trainer printed, as a redirection, Slurm or W&B keeps it. Nothing in it is evaluated."""
