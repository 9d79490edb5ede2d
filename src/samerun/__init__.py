"""Kill a training job, resume it, and prove that it is the same run, or what was lost."""

import importlib

# Not typing's own: every Python process of a job imports this module, and typing is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from samerun.errors import SamerunError as SamerunError

_HOMES = {
    "SamerunError": "samerun.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'samerun' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
