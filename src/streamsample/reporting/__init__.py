"""Gathers what the pipeline has made into reports, for `report` and the dashboard."""
