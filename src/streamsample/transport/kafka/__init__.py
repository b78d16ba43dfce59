"""Kafka topics as sources and as output, through either client library."""
