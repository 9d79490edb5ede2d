"""Asynchronous RL: a rollout buffer that loses nothing, and a scenario matrix for any other."""
