"""Follow a path from the stack or a module to a live object, in this process or in a later one."""

import ctypes
import sys
import types
from typing import Any

from samerun.probe import stack
from samerun.probe.plan import Hop

Path = tuple[Hop, ...]


class Missing(Exception):
    pass


def follow(path: Path) -> Any:
    found: Any = None
    try:
        for hop in path:
            found = _hop(found, hop)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise Missing from error
    return found


def _hop(holder: Any, hop: Hop) -> Any:
    accessor, key = hop
    match accessor:
        case "frame":
            return [frame for frame in stack.frames() if stack.code_id(frame.f_code) == key][-1]
        case "module":
            return sys.modules[str(key)]
        case "local":
            return stack.variables(_frame_of(holder))[str(key)]
        case "cell":
            return _cell(holder, str(key)).cell_contents
        case "type":
            return type(holder)
        case "item":
            if isinstance(holder, dict) and key not in holder:
                raise KeyError(key)
            return holder[key]
    if key in getattr(holder, "__dict__", ()):
        return vars(holder)[key]
    if key in getattr(holder, "__dict__", {}).get("_modules", ()):  # A torch module's children.
        return holder._modules[str(key)]
    return object.__getattribute__(holder, str(key))


def bind(path: Path, value: object) -> None:
    holder, (accessor, key) = follow(path[:-1]), path[-1]
    if accessor == "local":
        frame = _frame_of(holder)
        stack.variables(frame)[str(key)] = value
        if sys.version_info < (3, 13):  # Until then, f_locals is only a copy.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    elif accessor == "cell":
        _cell(holder, str(key)).cell_contents = value
    elif accessor == "item":
        if not isinstance(holder, tuple):
            holder[key] = value
    elif isinstance(holder, tuple):
        bind(path[:-1], holder._replace(**{str(key): value}))  # type: ignore[attr-defined]
    elif isinstance(holder, type):
        setattr(holder, str(key), value)
    else:
        object.__setattr__(holder, str(key), value)


def _frame_of(holder: Any) -> types.FrameType:
    frame: types.FrameType = getattr(holder, "gi_frame", holder)
    return frame


def _cell(function: Any, name: str) -> types.CellType:
    cell: types.CellType = function.__closure__[function.__code__.co_freevars.index(name)]
    return cell
