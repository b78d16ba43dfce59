"""Everything that is kept in Redis. docs/architecture.md lists the keys."""
