"""What we say about a run, in no output format: verdict, tiles, tables and captions."""
