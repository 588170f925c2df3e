"""Settings: the defaults in config.yaml, then the user's file, then flags, validated once."""
