"""The parts of a training state. Alone in a module, so that the command line can list them at no cost."""

import enum


class Part(enum.StrEnum):
    MODEL = "model"
    OPTIMIZER = "optimizer"
    SCHEDULER = "scheduler"
    SCALER = "scaler"
    RNG = "rng"
    DATA = "data"
    CONFIG = "config"
    OTHER = "other"
