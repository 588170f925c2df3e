"""Compares the reports of two versions of the same runs, and decides whether the change may be merged."""
