"""Finds the runs that a path, a glob or a folder stands for, and gives each run its files and its name."""
