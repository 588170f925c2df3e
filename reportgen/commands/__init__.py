"""Runs the stages in order for each command, whether it is called from the command line or from Python."""
