"""Kafka topics, through either client library."""
