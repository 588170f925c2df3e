"""Reads runs from the Hugging Face Hub. No other package tests for its `hf://` prefix."""
