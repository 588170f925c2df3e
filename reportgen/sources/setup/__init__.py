"""Reads the files beside a log: the training arguments, the model's config and the results files."""
