"""Measurements of a curve that several checks share."""
