"""A pickle interpreter that imports nothing and calls nothing.

Where a pickle asks for a call, it gets an `Opaque` record of the request, unless `rebuild` knows a
description of the result. Long strings stay on disk. The standard unpickler can do neither that
nor survive absurd sizes and nesting.
"""

import pickle
import struct
from collections.abc import Callable
from typing import Any

from samerun.formats.damage import Malformed
from samerun.formats.span import Span

WINDOW = 64 << 10
LONGEST_INLINE = 4 << 10


class Opaque:
    """An object of a class that was not imported: its name, and what it would have been built from."""

    __slots__ = ("args", "entries", "items", "kind", "state")

    def __init__(self, kind: str, args: Any = (), state: Any = None) -> None:
        self.kind, self.args, self.state = kind, args, state
        self.entries: dict[Any, Any] = {}
        self.items: list[Any] = []

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, items: list[Any]) -> None:
        self.items += items

    def build(self, state: Any) -> None:
        self.state = state


class Name(str):
    """A class, function or constant that a pickle refers to, such as `torch.float32`."""


class Unordered(list[Any]):
    """A set, whose members are never hashed."""


class LongText:
    """UTF-8 that was left on disk. Protocol 2 writes the bytes of arrays this way."""

    def __init__(self, span: Span) -> None:
        self.span = span


def hashable(key: Any, depth: int = 0) -> Any:
    """Hashing a tuple recurses in C with no limit, so only small ones may be keys."""
    if type(key) is tuple:
        if depth > 2 or len(key) > 32:
            return Opaque("builtins.tuple", key)
        return tuple(hashable(part, depth + 1) for part in key)
    return Opaque("builtins.frozenset", key) if isinstance(key, list) else key


class Unpickler:
    def __init__(self, span: Span, call: Callable[[str, Any], Any], persistent: Callable[[Any], Any]) -> None:
        self.span, self.call, self.persistent = span, call, persistent
        self.stack: list[Any] = []
        self.frames: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.window, self.base, self.at = b"", 0, 0

    def load(self) -> tuple[Any, Span]:
        """The pickled value, and the bytes after it."""
        window, refill_at, at, memo = b"", -1, 0, self.memo
        stop, memoize, get = pickle.STOP + pickle.MEMOIZE + pickle.BINGET
        while True:
            if at > refill_at:
                self.base += at
                window = self.window = self.span.read(self.base, WINDOW)
                at, is_last = 0, len(window) < WINDOW
                refill_at = len(window) - 1 if is_last else WINDOW - 2 * LONGEST_INLINE
                if not window:
                    raise EOFError
            code = window[at]
            # Half of all instructions are these two, so they skip the table.
            if code == memoize:
                memo[len(memo)] = self.stack[-1]
                at += 1
                continue
            if code == get and at < refill_at:
                self.stack.append(memo[window[at + 1]])
                at += 2
                continue
            action, width, unpack = OPCODES[code]
            if not width:
                if code == stop:
                    return self.stack.pop(), self.span.after(self.base + at + 1)
                at += 1
                action(self)
            elif width > 0:
                try:
                    (argument,) = unpack(window, at + 1)
                except struct.error:
                    raise EOFError from None
                at += 1 + width
                # Actions that take a payload return its length.
                self.at = at
                at += action(self, argument) or 0
            else:
                self.at = at + 1
                action(self)
                at = self.at

    def payload(self, size: int) -> bytes | Span:
        if 0 <= size <= LONGEST_INLINE and self.at + size <= len(self.window):
            return self.window[self.at : self.at + size]
        return self.span.part(self.base + self.at, size)

    def line(self) -> str:
        end = self.window.find(b"\n", self.at)
        if end < 0:
            raise EOFError
        start, self.at = self.at, end + 1
        return self.window[start:end].decode()

    def push(self, value: Any) -> None:
        self.stack.append(value)

    def text(self, size: int) -> int:
        data = self.payload(size)
        self.stack.append(data.decode(errors="surrogatepass") if isinstance(data, bytes) else LongText(data))
        return size

    def binary(self, size: int) -> int:
        self.stack.append(self.payload(size))
        return size

    def python2_string(self, size: int) -> int:
        data = self.payload(size)
        self.stack.append(data.decode() if isinstance(data, bytes) and data.isascii() else data)
        return size

    def integer(self, size: int) -> int:
        data = self.payload(size)
        # A longer one stays as its bytes: Python refuses to print an integer of thousands of digits.
        if isinstance(data, bytes) and size <= 256:
            self.push(int.from_bytes(data, "little", signed=True))
        else:
            self.push(data)
        return size

    def mark(self) -> None:
        self.frames.append(self.stack)
        self.stack = []

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.frames.pop()
        return items

    def last(self, count: int) -> list[Any]:
        items = self.stack[-count:]
        del self.stack[-count:]
        return items

    def put(self, slot: int) -> None:
        self.memo[slot] = self.stack[-1]

    def name(self, module: Any, name: Any) -> None:
        self.push(Name(".".join(("builtins" if module == "__builtin__" else module, name))))

    def reduce(self, function: Any, args: Any, keywords: Any = None) -> None:
        if isinstance(function, Name) and not keywords:
            self.stack.append(self.call(function, args))
        else:
            self.stack.append(Opaque("call", (function, args, keywords)))

    def build(self) -> None:
        state = self.stack.pop()
        # The attributes of a state dict (`_metadata`) and of a dtype's name are no part of the state.
        if hasattr(self.stack[-1], "build"):
            self.stack[-1].build(state)

    def set_items(self, items: list[Any]) -> None:
        target = self.stack[-1]
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[key if type(key) is str else hashable(key)] = value

    def extend(self, items: list[Any]) -> None:
        self.stack[-1].extend(items)

    def unknown(self) -> None:
        raise Malformed("it has a byte that is no instruction of pickle protocols 2 to 5")


def _opcodes() -> list[tuple[Any, int, Any]]:
    """For each byte: its action, the width of its argument (-1: lines of text), and how to unpack that."""
    u = Unpickler
    actions: dict[str, Callable[..., Any]] = {
        "PROTO:B FRAME:Q": lambda _, argument: None,
        "STOP READONLY_BUFFER": lambda _: None,
        "BININT:i BININT1:B BININT2:H BINFLOAT:>d": u.push,
        "LONG1:B LONG4:i": u.integer,
        "SHORT_BINUNICODE:B BINUNICODE:I BINUNICODE8:Q": u.text,
        "SHORT_BINBYTES:B BINBYTES:I BINBYTES8:Q BYTEARRAY8:Q": u.binary,
        "SHORT_BINSTRING:B BINSTRING:i": u.python2_string,
        "BINPUT:B LONG_BINPUT:I": u.put,
        "BINGET:B LONG_BINGET:I": lambda self, slot: self.stack.append(self.memo[slot]),
        "EXT1:B EXT2:H EXT4:i": lambda self, code: self.name("copyreg", f"extension_{code}"),
        "NONE": lambda self: self.stack.append(None),
        "NEWTRUE": lambda self: self.stack.append(True),
        "NEWFALSE": lambda self: self.stack.append(False),
        "EMPTY_TUPLE": lambda self: self.stack.append(()),
        "EMPTY_LIST": lambda self: self.stack.append([]),
        "EMPTY_DICT": lambda self: self.stack.append({}),
        "EMPTY_SET": lambda self: self.stack.append(Unordered()),
        "MARK": u.mark,
        "POP": lambda self: self.stack.pop() if self.stack else self.marked(),
        "POP_MARK": u.marked,
        "DUP": lambda self: self.push(self.stack[-1]),
        "TUPLE": lambda self: self.push(tuple(self.marked())),
        "TUPLE1": lambda self: self.stack.append((self.stack.pop(),)),
        "TUPLE2": lambda self: self.stack.append(tuple(self.last(2))),
        "TUPLE3": lambda self: self.stack.append(tuple(self.last(3))),
        "FROZENSET": lambda self: self.push(Unordered(self.marked())),
        "APPEND": lambda self: self.extend(self.last(1)),
        "APPENDS ADDITEMS": lambda self: self.extend(self.marked()),
        "SETITEM": lambda self: self.set_items(self.last(2)),
        "SETITEMS": lambda self: self.set_items(self.marked()),
        "GLOBAL:lines": lambda self: self.name(self.line(), self.line()),
        "STACK_GLOBAL": lambda self: self.name(*self.last(2)),
        "REDUCE NEWOBJ": lambda self: self.reduce(*self.last(2)),
        "NEWOBJ_EX": lambda self: self.reduce(*self.last(3)),
        "BUILD": u.build,
        "BINPERSID": lambda self: self.stack.append(self.persistent(self.stack.pop())),
    }
    table: list[tuple[Any, int, Any]] = [(u.unknown, 0, None)] * 256
    for opcodes, action in actions.items():
        for name, _, layout in (opcode.partition(":") for opcode in opcodes.split()):
            if layout in ("", "lines"):
                table[getattr(pickle, name)[0]] = (action, -1 if layout else 0, None)
            else:
                argument = struct.Struct(layout if layout[0] == ">" else "<" + layout)
                table[getattr(pickle, name)[0]] = (action, argument.size, argument.unpack_from)
    return table


OPCODES = _opcodes()
