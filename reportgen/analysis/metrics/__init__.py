"""Works out what each series is: its role, label, direction, unit and eval set."""
