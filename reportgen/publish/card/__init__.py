"""Edits the marked section and the `model-index` of a model card, and leaves the rest as it is."""
