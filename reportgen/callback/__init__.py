"""Lets the Trainer write the report itself, and record what its own files do not say."""
