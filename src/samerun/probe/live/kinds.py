"""Looks up what samerun has been taught. A library's built-in adapter is taken on once the job has imported it."""

import sys
from typing import Any

from samerun.probe import adapters, registry

_untaught = {module: teach for adapter in adapters.ADAPTERS for module, teach in adapter.teaches.items()}


def _learn() -> None:
    for module in [module for module in _untaught if module in sys.modules]:
        tables: tuple[dict[Any, Any], ...] = registry.exposed, registry.holders, registry.codecs
        earlier = [dict(table) for table in tables]
        _untaught.pop(module)()
        for table, entries in zip(tables, earlier, strict=True):
            table.update(entries)  # What the job has said stands.


def exposed() -> dict[str, registry.Exposed]:
    _learn()
    return registry.exposed


def holders_of(value: object) -> dict[str, registry.Holder]:
    """By part, that of the nearest class."""
    _learn()
    kind = type(value)
    fitting = (holder for holder in registry.holders.values() if issubclass(kind, holder.kind))
    return {holder.part: holder for holder in sorted(fitting, key=lambda holder: len(holder.kind.__mro__))}


def parts_of(value: object) -> tuple[str, ...]:
    held = holders_of(value)
    return tuple(part for part in registry.PARTS if part in held and held[part].when(value))


def codec_of(value: object) -> tuple[str, registry.Codec] | None:
    _learn()
    fitting = (pair for pair in registry.codecs.items() if isinstance(value, pair[1].kind))
    return max(fitting, key=lambda pair: len(pair[1].kind.__mro__), default=None)


def value_types() -> list[type]:
    _learn()
    return [codec.kind for codec in registry.codecs.values()]


def codec_named(name: str) -> registry.Codec:
    _learn()
    return registry.codecs[name]
