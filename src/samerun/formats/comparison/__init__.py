"""`diff`: whether two checkpoints hold the same state."""
