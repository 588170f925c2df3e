"""Names the files in or beside a run that look like a log, an error stream, predictions or results, and were not used.

It lists the files, and subtracts those that were used:

1. `search` runs once the runs of an input are found. It lists the input's files, drops those that any run has and those
   in which `signs` sees nothing, and gives each of the rest to the nearest runs.
2. `notices` runs once a run is read. It adds the run's own files that the reader did not use, drops the copies that add
   nothing, and words the notices. `names` makes the files' names safe to publish.

An unused file is no input of the report. A new one makes the report stale, but a clone may lack it.
"""
