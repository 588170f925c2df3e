"""Works out which weights a run left, and what they score."""
