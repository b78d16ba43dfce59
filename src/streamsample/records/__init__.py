"""From bytes to batches of events and labels, and from there to output rows."""
