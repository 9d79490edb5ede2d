"""Where in the job's own code something happens."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_START = os.getcwd() + os.sep


@functools.cache
def is_users(filename: str) -> bool:
    installed = "site-packages" in filename or "dist-packages" in filename
    launcher = os.path.dirname(filename) == os.path.dirname(sys.executable)
    return not (installed or launcher or filename.startswith(("<", _OURS, _STANDARD)))


def frames(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The job's frames, innermost first."""
    frame = frame or sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(_OURS):
            yield frame
        frame = frame.f_back


def variables(frame: FrameType) -> dict[str, Any]:
    """Python 3.12 overwrites the variables of a module's comprehensions once a tracer has asked for `f_locals`."""
    is_spoilable = sys.version_info[:2] == (3, 12) and frame.f_code.co_name == "<module>"
    return frame.f_globals if is_spoilable else frame.f_locals


def short(filename: str) -> str:
    return filename.rpartition("-packages" + os.sep)[2].removeprefix(_START).removeprefix("./")


@functools.cache
def _code_id(filename: str, name: str, line: int) -> str:
    return f"{short(filename)}:{line}:{name}"


def code_id(code: CodeType) -> str:
    return _code_id(code.co_filename, code.co_name, code.co_firstlineno)


def spine() -> list[str]:
    """The functions on the stack, outermost first."""
    return [code_id(frame.f_code) for frame in frames()][::-1]


def location(frame: FrameType) -> str:
    return f"{short(frame.f_code.co_filename)}:{frame.f_lineno}"


def users_line(frame: FrameType | None = None) -> str | None:
    return next((location(f) for f in frames(frame) if is_users(f.f_code.co_filename)), None)
