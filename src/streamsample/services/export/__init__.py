"""Makes a training set of a task's labelled rows.

`latest` finds the label that stands for each event, `point_in_time` winds a row back to an earlier time, `spool` sorts
the rows on disk, and `training_set` filters, splits and weighs them. `task_audit` looks for wrong labels among them.
"""
