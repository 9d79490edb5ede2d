"""`inspect`: what one checkpoint holds, and whether it is sound."""
