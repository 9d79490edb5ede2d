"""Runs inside the job: records its steps and saves, and obeys a plan."""

SCRATCH_VARIABLE = "SAMERUN_SCRATCH"
"""Names the workspace, and so marks every process that belongs to it."""

RUN_VARIABLE = "SAMERUN_RUN"
"""Names the folder that holds one run's plan and receives its trace."""

FORK_VARIABLE = "SAMERUN_FORK"
"""`lead` in the run whose imports the fork servers copy, `use` in a run that they start."""

REPAIR_VARIABLE = "SAMERUN_REPAIR"
"""Names the repair file to keep on."""
