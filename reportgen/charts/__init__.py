"""Decides what to draw, draws it with matplotlib, and saves it so that the bytes are the same each time."""
