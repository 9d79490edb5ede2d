"""Runs inside the job: records its steps and saves, and obeys a plan."""

SCRATCH_VARIABLE = "SAMERUN_SCRATCH"
"""Names the workspace, and so marks every process that belongs to it."""

RUN_VARIABLE = "SAMERUN_RUN"
"""Names the folder that holds one run's plan and receives its trace."""

HOME_VARIABLE = "SAMERUN_HOME"
"""samerun's host, its process id, and the workspace's path on any host."""

ENTER_VARIABLE = "SAMERUN_ENTER"
"""Names a script that runs its arguments in this run's folder and environment."""

FORK_VARIABLE = "SAMERUN_FORK"
"""`lead` in the run whose imports the fork servers copy, `use` in a run that they start."""

REPAIR_VARIABLE = "SAMERUN_REPAIR"
"""Names the repair file to keep on."""
