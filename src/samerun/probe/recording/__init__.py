"""Turns what the hooks see into the events of a trace."""
