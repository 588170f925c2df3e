"""Paths and Hub addresses in, Run out. Only this package knows the layout of the Trainer's files."""
