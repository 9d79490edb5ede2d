"""What the job's source says about a variable. It only ever locates or proposes: experiments decide."""

import ast
import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from samerun.probe.events import Surveyed
from samerun.probe.plan import Hop, Slot


@functools.lru_cache(maxsize=32)
def _nodes(source: bytes) -> list[ast.AST]:
    return list(ast.walk(ast.parse(source)))


def _parsed(path: Path) -> list[ast.AST]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return _nodes(path.read_bytes())
    return []


def last_word(name: str) -> str:
    return str(re.findall(r"[A-Za-z_]\w*", name)[-1])


def _stores(nodes: list[ast.AST], word: str) -> Iterator[int]:
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.Attribute(_, name, ast.Store()) if name == word:
                yield node.lineno


def creating_line(path: Path, found: Surveyed) -> int | None:
    """The first line that binds the name, or else the name of what holds it."""
    words = re.findall(r"[A-Za-z_]\w*", found.slot.name)
    if found.role == "library" and "-packages" not in str(path):  # The user's code binds only the object.
        words = words[:-1]
    return next((min(lines) for word in reversed(words) if (lines := list(_stores(_parsed(path), word)))), None)


def loop_start(path: Path, counter: Slot) -> tuple[int, Slot] | None:
    """The line of `for counter in range(start, ...)`, and the variable `start`."""
    if len(counter.path) != 2 or counter.path[0][0] != "frame":
        return None
    for node in _parsed(path):
        match node:
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [start, _, *_])) if name == counter.name:
                start = start.left if isinstance(start, ast.BinOp) and isinstance(start.op, ast.Add) else start
                if hops := _hops(start):
                    return node.lineno, Slot((counter.path[0], *hops), "value", ast.unparse(start))
    return None


def _hops(node: ast.expr) -> list[Hop] | None:
    match node:
        case ast.Name(name):
            return [("local", name)]
        case ast.Attribute(holder, name) if inner := _hops(holder):
            return [*inner, ("attribute", name)]
        case ast.Subscript(holder, ast.Constant(str(key))) if inner := _hops(holder):
            return [*inner, ("item", key)]
    return None
