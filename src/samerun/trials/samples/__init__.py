"""The runs of a check of samples."""
