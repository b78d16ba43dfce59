"""Where records come from and rows go: Kafka or files, behind the interfaces in base.py."""
