"""The worker loop, and the only place where sources, logic and the store meet."""
