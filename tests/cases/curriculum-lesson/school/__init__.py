"""Sums of sequences that grow longer as the student improves."""
