"""Editing a model card: its marked section and its `model-index`, and nothing else."""
