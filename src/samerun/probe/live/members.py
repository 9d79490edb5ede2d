"""State that is kept beside a model's parameters or modules, as in `{parameter: its average}` or by their ids.

Those are other objects in each process, so such state is read with names in their place.
"""

import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from samerun.probe.live import paths
from samerun.probe.plan import Slot

DEPTH = 2
LEAST_ADDRESS = 1 << 20


class Member(NamedTuple):
    name: str
    is_id: bool


def is_member(value: object) -> bool:
    nn: Any = sys.modules.get("torch.nn")
    return nn is not None and issubclass(type(value), (nn.Parameter, nn.Module))


def named(value: Any, models: list[Slot]) -> Any:
    if not (models and _mentions(value, lambda it: is_member(it) or (type(it) is int and it > LEAST_ADDRESS))):
        return value
    names = {id(member): name for name, member in reversed(_of(models).items())}

    def name(item: Any) -> Any:
        is_id = type(item) is int
        return Member(found, is_id) if (found := names.get(item if is_id else id(item))) else item

    return _replaced(value, name) if _mentions(value, lambda it: name(it) is not it) else value


def live(value: Any, models: list[Slot]) -> Any:
    if not _mentions(value, lambda it: type(it) is Member):
        return value
    members = _of(models)

    def find(item: Any) -> Any:
        if type(item) is not Member:
            return item
        if item.name not in members:
            raise paths.Missing
        return id(members[item.name]) if item.is_id else members[item.name]

    return _replaced(value, find)


def _of(models: list[Slot]) -> dict[str, Any]:
    from samerun.probe.adapters.pytorch_state import named_members

    return named_members(models)


def _mentions(value: Any, is_wanted: Callable[[Any], bool], depth: int = DEPTH) -> bool:
    """The first entry speaks for all, as there may be millions."""
    if not depth or type(value) is Member or not isinstance(value, dict | list | tuple):
        return depth < DEPTH and is_wanted(value)
    entries = itertools.chain.from_iterable(value.items()) if isinstance(value, dict) else value
    return any(_mentions(item, is_wanted, depth - 1) for item in itertools.islice(entries, 2 if depth == DEPTH else 8))


def _replaced(value: Any, replace: Callable[[Any], Any], depth: int = DEPTH) -> Any:
    if not depth or type(value) is Member or not isinstance(value, dict | list | tuple):
        return replace(value)
    if isinstance(value, dict):
        return {replace(key): _replaced(item, replace, depth - 1) for key, item in value.items()}
    items = [_replaced(item, replace, depth - 1) for item in value]
    return items if isinstance(value, list) else tuple.__new__(type(value), items)
