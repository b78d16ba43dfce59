"""Gathers a task's labels into the figures of `report` and the dashboard."""
