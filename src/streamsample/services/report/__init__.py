"""Gathers a task's labels into the figures of `report` and the dashboard.

`reader` follows the journal and the labelled rows, and `sections` makes a report of what it has read. `activity` and
`drift` give the dashboard's other charts. The estimators themselves are in `streamsample.stats`.
"""
