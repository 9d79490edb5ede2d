"""Policies, and signed certificates that a job met one."""
