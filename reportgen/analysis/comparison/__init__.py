"""Compares several runs: what is kept of each, which of them belong together, and how they rank."""
