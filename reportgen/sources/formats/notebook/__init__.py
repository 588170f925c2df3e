"""Reads the trainings in the saved outputs of a notebook. Nothing is executed, and no cell's source is looked at."""
