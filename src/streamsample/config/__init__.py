"""The settings of streamsample.toml, as docs/reference/config.md describes them.

`pipeline.Config` is the whole file, and each of its tables is a pydantic model. Durations and times are microseconds.
"""
