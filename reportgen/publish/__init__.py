"""Writes reports to disk, into model cards and to the Hub."""
