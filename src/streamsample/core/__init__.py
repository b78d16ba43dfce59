"""The types and helpers that every other package uses: values, times, fields, rows, watermarks and hashes."""
