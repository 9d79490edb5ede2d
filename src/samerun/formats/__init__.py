"""Reads checkpoints without executing them, and inspects and compares what they hold."""
