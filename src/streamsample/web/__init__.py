"""The `serve` command: the HTTP API, and the pages in static/ that use it."""
