"""Files as sources and as output."""
