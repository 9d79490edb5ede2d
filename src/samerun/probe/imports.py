"""Run code just after the job imports a module, without importing it ourselves."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

listeners: list[Callable[[ModuleSpec], None]] = []
"""Told of each module that is about to be imported."""

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def after(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(action)


def after_first(names: Sequence[str], action: Callable[[Any], None]) -> None:
    due = [action]
    for name in names:
        after(name, lambda module: due.pop()(module) if due else None)


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # importlib.util.find_spec comes here too, and imports nothing.
        importing = sys._getframe(2).f_code.co_name == "_find_and_load_unlocked"
        if name not in _waiting and not (listeners and importing):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None:
            return None
        if importing:
            for listener in listeners:
                listener(spec)
        if name in _waiting and spec.loader is not None:
            _follow(spec.loader, name)
        return spec


def _follow(loader: Any, name: str) -> None:
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        execute(module)
        if module.__name__ == name:
            for action in _waiting.pop(name, []):
                action(module)

    loader.exec_module = exec_module
