"""Puts together what the comparison of several runs says."""
