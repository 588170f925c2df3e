"""The stages in order: what `build`, `card` and `diagnose` do, whichever way they are called."""
