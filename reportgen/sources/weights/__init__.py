"""Looks into the saved weights, without loading them."""
