"""Kill a training job, resume it, and prove that it is the same run, or what was lost."""

import importlib

# Not typing's own: every Python process of a job imports this module, and typing is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from samerun import ledger as ledger
    from samerun.api import check as check
    from samerun.api import drill as drill
    from samerun.drills.record import DrillResult as DrillResult
    from samerun.drills.settings import DrillSettings as DrillSettings
    from samerun.errors import SamerunError as SamerunError
    from samerun.formats.comparison.compare import diff_checkpoints as diff_checkpoints
    from samerun.formats.inspection.describe import inspect_checkpoint as inspect_checkpoint
    from samerun.result import Result as Result
    from samerun.settings import Settings as Settings
    from samerun.store.autosave import Autosave as Autosave
    from samerun.store.loader import DataLoader as DataLoader
    from samerun.store.manifest import Metric as Metric
    from samerun.store.retention import Retention as Retention
    from samerun.store.store import Store as Store

_HOMES = {
    "check": "samerun.api",
    "drill": "samerun.api",
    "DrillResult": "samerun.drills.record",
    "DrillSettings": "samerun.drills.settings",
    "Result": "samerun.result",
    "Settings": "samerun.settings",
    "SamerunError": "samerun.errors",
    "diff_checkpoints": "samerun.formats.comparison.compare",
    "inspect_checkpoint": "samerun.formats.inspection.describe",
    "Autosave": "samerun.store.autosave",
    "DataLoader": "samerun.store.loader",
    "Metric": "samerun.store.manifest",
    "Retention": "samerun.store.retention",
    "Store": "samerun.store.store",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name == "ledger":
        return importlib.import_module("samerun.ledger")
    if name not in _HOMES:
        raise AttributeError(f"module 'samerun' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
