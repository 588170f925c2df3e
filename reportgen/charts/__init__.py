"""What to draw, drawing it, and repeatable export. Only `drawing` and `export` import matplotlib."""
