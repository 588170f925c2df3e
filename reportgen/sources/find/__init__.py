"""Finds the runs that a path, a glob or a folder stands for, and gives each run its files and its name.

`discovery` is the entry point, and calls the other modules in this order:

1. `folders` walks the tree. An output folder of the Trainer's is one run, whatever logs it holds.
2. `copies` adds the runs in tables and notebooks, where no more exact log lies beside them.
3. `loose_logs` reads the logs that lie outside any output folder, to see which run each belongs to.
4. `naming` makes the names of the runs unique.

This package decides which files make up a run. `assemble/` then joins their contents.
"""
