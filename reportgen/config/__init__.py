"""Loads and validates the settings: the defaults in config.yaml, then the user's file, then the flags."""
