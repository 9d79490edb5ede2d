"""Experiments that prove what a resume lost, and the repairs that follow from them."""
