"""What the commands share: the way from a run to its files, whether those are current, the index and the workers.

The package is not called `build`, because it would hide the function `reportgen.build`.
"""
