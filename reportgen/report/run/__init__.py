"""Puts together what the report of one run says."""
