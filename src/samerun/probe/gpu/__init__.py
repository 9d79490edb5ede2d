"""Fingerprints of tensors that lie on a GPU, taken there."""
