"""Faults in saves and in stored bytes, and what the job's own code makes of them."""
