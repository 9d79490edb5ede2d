"""The script that `samerun demo` checks."""
