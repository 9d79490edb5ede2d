"""Checkpoints of many files, put together as one state."""
