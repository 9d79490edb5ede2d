"""Tell by their names which files are versions of one thing, and which are only logs."""

import functools
import re

_VARYING = re.compile(r"(?<![0-9a-z])[0-9a-f]{6,}(?![0-9a-z])|\d+")
_RUNS = re.compile(r"#(?:[-_.:T]#)+")
_BYSTANDER = re.compile(
    r"\.(log|out|err|txt|md|jsonl|csv|tsv|html|png|jpe?g|gif|svg|pdf|wav|mp[34]|lock)$|tfevents|(^|/)wandb/"
)


def is_bystander(name: str) -> bool:
    """A log or a picture: snapshotted along with a save, but no save by itself."""
    return _BYSTANDER.search(name) is not None


@functools.lru_cache(maxsize=1 << 16)
def family(name: str) -> str:
    """A path without its numbers, times and run ids: `step-#/model.pt`."""
    return _RUNS.sub("#", _VARYING.sub("#", name))
