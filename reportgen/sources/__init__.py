"""Turns paths and Hub addresses into Runs. Only this package knows how the Trainer lays out its files."""
