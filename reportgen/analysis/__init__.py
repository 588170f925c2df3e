"""Run in, numbers out: best and last values, smoothing, the schedule, the comparison."""
