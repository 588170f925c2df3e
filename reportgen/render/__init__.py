"""One Report in; HTML, Markdown and JSON text out. Nothing here writes a file."""
