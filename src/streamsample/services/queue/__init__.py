"""A task's labelling queue: its open items, and the annotations that people give them."""
