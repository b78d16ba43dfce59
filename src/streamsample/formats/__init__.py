"""Reads and writes JSON Lines, CSV and Parquet files."""
