"""Turns raw records into batches of events and labels, and those that cannot be used into dead letters."""
