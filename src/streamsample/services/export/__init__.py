"""Makes a training set of a task's labelled rows."""
