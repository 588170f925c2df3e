"""Decides what a report says, in no particular format: its verdict, tiles, tables and captions."""
