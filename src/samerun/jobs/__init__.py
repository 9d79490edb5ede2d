"""Run a job where it can do no harm: its workspace, launch, kill and snapshots."""
