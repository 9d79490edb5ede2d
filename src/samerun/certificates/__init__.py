"""Policies, and signed certificates that a job met one."""

FILES = ("certificate.json", "job.json", "environment.json", "policy.json", "check.json", "drill.json")
CERTIFICATE, JOB, ENVIRONMENT, POLICY, CHECK, DRILL = FILES
