"""Makes one Run out of the logs of a run and the launches that they record."""
