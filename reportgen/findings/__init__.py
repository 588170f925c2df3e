"""Judges a run: signals measure its curves, checks turn those into findings, and the assessment sums them up."""
