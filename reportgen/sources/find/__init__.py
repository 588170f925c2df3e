"""Finds the runs that a path, a glob or a folder stands for, and gives each run its files and its name.

`discovery` is the entry point, and calls the other modules in this order:

1. `folders` walks the tree. An output folder of the Trainer's is one run, whatever logs it holds.
2. `copies` adds the runs in tables and notebooks, where no more exact log lies beside them.
3. `wandb_above` adds the logs that W&B keeps outside the folder that was named.
4. `grouping` picks the logs whose places leave open which run they belong to. For a single log, `quick_look` tells.
5. `loose_logs` gives each training in those logs to a run. `loose_trainings` reads them, and `matching` compares them.
6. `naming` makes the names of the runs unique.

This package decides which files make up a run. `assemble/` then joins their contents.
"""
