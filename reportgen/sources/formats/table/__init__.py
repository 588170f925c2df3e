"""Reads tables of numbers in CSV and TSV files, whichever tool wrote them."""
