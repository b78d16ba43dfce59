"""`serve`: the HTTP API, and the pages that use it."""
