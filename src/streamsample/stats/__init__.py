"""Estimates with intervals, from rows that each have a weight. No server, and no wall clock."""
