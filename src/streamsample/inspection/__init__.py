"""The commands that look at sources and state without changing them: `init`, `check` and `explain`."""
