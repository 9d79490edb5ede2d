"""A running job's state: finding it, naming it, and reading and writing it as plain data."""
