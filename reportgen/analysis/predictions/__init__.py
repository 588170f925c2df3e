"""Scores the predictions that were saved beside a run."""
