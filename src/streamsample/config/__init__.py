"""The settings of streamsample.toml, as docs/config.md describes them."""
