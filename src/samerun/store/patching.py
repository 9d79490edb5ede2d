"""Swaps the methods of one trainer for a while."""

import contextlib
from collections.abc import Iterator

from samerun.errors import SamerunError


@contextlib.contextmanager
def replaced(target: object, **methods: object) -> Iterator[None]:
    if missing := [name for name in methods if not hasattr(target, name)]:
        problem = f"This version of {type(target).__name__} has no {missing[0]}."
        raise SamerunError("unsupported-trainer", problem, "Use a version that docs/store.md names.")
    own = {name: value for name, value in vars(target).items() if name in methods}
    vars(target).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(target)[name]
        vars(target).update(own)
