"""Say what becomes of each sample, so that `samerun check --compare samples` can prove that a resume loses none.

Outside such a check these calls do nothing, and do not read `ids`. Any thread or process of the job may make them.
"""

import os
from collections.abc import Callable, Iterable

from samerun.probe import RUN_VARIABLE

Ids = Iterable[object]
"""Integers or strings that name the same samples in every run. An array or a tensor will do."""

_record: Callable[..., None] | None = None
if RUN_VARIABLE in os.environ:
    from samerun.probe import samples

    _record = samples.recorder()


def issued(ids: Ids, version: int | None = None) -> None:
    """The data cursor has handed these out, to be generated with the weights of `version`."""
    if _record:
        _record("issued", ids, version)


def ready(ids: Ids, version: int | None = None) -> None:
    """These have been generated, with the weights of `version`, and wait to be trained on."""
    if _record:
        _record("ready", ids, version)


def trained(ids: Ids, version: int | None = None) -> None:
    """One step trains the weights of `version` on these. Call it before that step's checkpoint is saved."""
    if _record:
        _record("trained", ids, version)


def dropped(ids: Ids, reason: str = "", version: int | None = None) -> None:
    """These are discarded on purpose, and need not come back."""
    if _record:
        _record("dropped", ids, version, reason)


def restored(ids: Ids, version: int | None = None) -> None:
    """A resumed job holds these: all that was issued before its checkpoint and is still to be trained on."""
    if _record:
        _record("restored", ids, version)
