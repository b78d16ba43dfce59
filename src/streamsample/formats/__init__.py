"""Reads and writes JSON Lines, CSV and Parquet files.

`reading` and `writing` are the entry points, and `registry` chooses the format from a file's name. `labelled_rows`
reads the labels of a file row by row, and `labelled_table` builds a whole table on it.
"""
