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
        registry.by_type.clear()


def _taught(kind: type) -> registry.Taught:
    if (taught := registry.by_type.get(kind)) is None:
        _learn()
        holders = sorted((it for it in registry.holders.values() if issubclass(kind, it.kind)), key=_nearness)
        codecs = [(name, it) for name, it in registry.codecs.items() if issubclass(kind, it.kind)]
        nearest = {holder.part: holder for holder in holders}
        taught = registry.by_type[kind] = registry.Taught(
            {part: nearest[part] for part in registry.PARTS if part in nearest},
            max(codecs, key=lambda pair: _nearness(pair[1]), default=None),
        )
    return taught


def _nearness(taught: registry.Holder | registry.Codec) -> int:
    return len(taught.kind.__mro__)


def exposed() -> dict[str, registry.Exposed]:
    _learn()
    return registry.exposed


def holders_of(value: object) -> dict[str, registry.Holder]:
    """By part, that of the nearest class."""
    return _taught(type(value)).holders


def parts_of(value: object) -> tuple[str, ...]:
    return tuple([part for part, holder in holders_of(value).items() if holder.when(value)])


def codec_of(value: object) -> tuple[str, registry.Codec] | None:
    return _taught(type(value)).codec


def value_types() -> list[type]:
    _learn()
    return [codec.kind for codec in registry.codecs.values()]


def codec_named(name: str) -> registry.Codec:
    _learn()
    return registry.codecs[name]
