"""Has a reader for each kind of log. Every reader returns Logs whose rows use the key names of the state."""
