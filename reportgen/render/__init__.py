"""Turns a report or a comparison into the text of each format. Nothing here writes a file."""
