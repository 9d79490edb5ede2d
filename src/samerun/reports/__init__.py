"""Reporters: each renders a result, and decides nothing."""
