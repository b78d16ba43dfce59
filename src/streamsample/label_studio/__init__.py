"""A queue's two-way feed to Label Studio."""
