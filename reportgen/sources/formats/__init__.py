"""One reader for each kind of log. All give `Log`s with rows under the state's key names."""
