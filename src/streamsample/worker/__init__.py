"""The daemon: its loop, the stages that each batch goes through, and its health and metrics."""
