"""Works out the facts of a run: what its series mean, its result, its schedule, and how it compares with others."""
