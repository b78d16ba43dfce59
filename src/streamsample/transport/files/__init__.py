"""JSON Lines, CSV and Parquet files."""
