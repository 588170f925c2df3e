"""Reads the trainings in the saved outputs of a notebook, and their arguments in its source. Nothing is executed."""
