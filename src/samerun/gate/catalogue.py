"""Every named check, with what a failure of it is called."""

RNG_STREAMS = ("torch", "cuda", "python", "numpy")

PROCESS = {
    "real-kill": "the kill",
    "new-process": "the process",
    "observed": "what was observed",
    "paths-contained": "a write outside the workspace",
    "checkpoint-intact": "the checkpoint's structure",
    "resume-exit": "the resume's exit",
    "resumed": "where the job began",
    "resumed-step": "the step that it resumed at",
    "steps-lost": "the steps lost",
}

RESTORED = {
    "restored-parameters": "the parameters after the load",
    "restored-buffers": "the buffers after the load",
    "restored-aliases": "the ties between parameters after the load",
    "restored-optimizer-parameters": "which parameters the optimizer and its state belong to",
    "restored-optimizer": "the optimizer's state after the load",
}

BY_EFFECT = {
    "restored-modes": "train or eval mode, or requires_grad, after the load",
    "restored-gradients": "the accumulated gradients after the load",
    "restored-scaler": "the scaler's state after the load",
    "restored-scheduler": "the scheduler's state after the load",
    **{f"restored-rng-{stream}": f"the {stream} RNG state after the load" for stream in RNG_STREAMS},
    "checkpoint-evaluation": "an evaluation right after the load",
}
"""These fail nothing by themselves."""

TRAJECTORY = {
    "batches": "the batch",
    "losses": "the loss",
    "gradients": "the gradients",
    "updates-applied": "whether the update was applied",
    "learning-rates": "the learning rate",
    "optimizer-state": "the optimizer's state",
    "parameters": "the parameters",
    "buffers": "the buffers",
    "evaluations": "an evaluation's results",
    "step-count": "the number of steps",
    "final-state": "the state at the end",
    "later-checkpoints": "a later checkpoint",
    "final-files": "a final file",
    "live-state": "live state at the last step",
}

CHECKS = PROCESS | RESTORED | BY_EFFECT | TRAJECTORY

IMMUNE_TO_NOISE = {*PROCESS, *RESTORED, "batches", "learning-rates", "step-count"}
"""Rounding that differs from run to run cannot fail these."""
