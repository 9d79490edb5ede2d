"""Tell which files are versions of one thing."""

import re

_VARYING = re.compile(r"(?<![0-9a-z])[0-9a-f]{6,}(?![0-9a-z])|\d+")
_RUNS = re.compile(r"#(?:[-_.:T]#)+")


def family(name: str) -> str:
    """A path without its numbers, times and run ids: `step-#/model.pt`."""
    return _RUNS.sub("#", _VARYING.sub("#", name))
