"""Commands that look and change nothing: init, check and explain."""
