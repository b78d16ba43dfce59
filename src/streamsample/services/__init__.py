"""What the front ends ask for: the queue, annotations, reports, exports and status."""
