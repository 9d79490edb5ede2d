"""State that is kept beside a model's parameters or modules, as in `{parameter: its average}` or by their ids.

Those are other objects in each process, so such state is read with names in their place.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from samerun.probe.live import paths, values
from samerun.probe.plan import Slot

LOOKED_AT = (2, 8, 1)
"""How many items speak for a container at each depth, as there may be millions."""
LEAST_ADDRESS = 1 << 20


class Member(NamedTuple):
    name: str
    is_id: bool


def named(value: Any, models: list[Slot]) -> Any:
    first = list(_first_items(value)) if models else []
    if not any(values.is_member(item) or (type(item) is int and item > LEAST_ADDRESS) for item in first):
        return value
    names = {id(member): name for name, member in reversed(_of(models).items())}

    def name(item: Any) -> Any:
        is_id = type(item) is int
        return Member(found, is_id) if (found := names.get(item if is_id else id(item))) else item

    return _replaced(value, name) if any(name(item) is not item for item in first) else value


def live(value: Any, models: list[Slot]) -> Any:
    if Member not in map(type, _first_items(value)):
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


def _is_entered(value: Any, depth: int) -> bool:
    if depth == len(LOOKED_AT) or type(value) in values.SCALARS or type(value) is Member:
        return False
    return isinstance(value, (dict, list, tuple)) or values.is_record(value)


def _first_items(value: Any, depth: int = 0) -> Iterator[Any]:
    if _is_entered(value, depth):
        held = value if isinstance(value, (dict, list, tuple)) else vars(value)
        first = itertools.islice(held.items() if isinstance(held, dict) else zip(held), LOOKED_AT[depth])
        for item in itertools.chain.from_iterable(first):
            yield from _first_items(item, depth + 1)
    elif depth:
        yield value


def _replaced(value: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    if not _is_entered(value, depth):
        return replace(value)
    if isinstance(value, dict):
        return {replace(key): _replaced(item, replace, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_replaced(item, replace, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple.__new__(type(value), items)
    record = object.__new__(type(value))
    vars(record).update(_replaced(vars(value), replace, depth))
    return record
