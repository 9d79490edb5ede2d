"""Pure functions from traces to checks and a verdict."""
