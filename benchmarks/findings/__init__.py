"""How many induced faults reportgen finds, and how often it blames a healthy run. See docs/findings.md."""
