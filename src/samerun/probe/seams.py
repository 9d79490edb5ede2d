"""Follow the job line by line through the functions that lead to its forward pass, and no others."""

import atexit
import itertools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from samerun.probe import stack


def line_id(frame: FrameType) -> str:
    """By instruction: entering a loop and coming round to it again share a line, but are not one place."""
    return f"{stack.code_id(frame.f_code)}@{frame.f_lasti}"


class Tracer:
    def __init__(self, spine: list[str], on_line: Callable[[FrameType], None]) -> None:
        self.running = False
        self._functions = set(spine)
        self._calls = set(itertools.pairwise(spine))
        self._on_line = on_line
        self._previous: dict[int, Any] = {}
        """By thread, since a loader's own may be the first to read the checkpoint."""
        atexit.register(self.stop)  # A job may end on a save, and Python takes our modules apart before its last calls.

    def follows(self, frame: FrameType) -> bool:
        code = stack.code_id(frame.f_code)
        if code not in self._functions:
            return False
        caller = next(stack.frames(frame.f_back), None) if frame.f_back else None
        # A library's helper may be on the way from one caller and not from another.
        is_users = stack.is_users(frame.f_code.co_filename)
        return is_users or caller is None or (stack.code_id(caller.f_code), code) in self._calls

    def start(self) -> None:
        self.running = True
        if threading.get_ident() not in self._previous:
            self._previous[threading.get_ident()] = sys.gettrace()
            for frame in filter(self.follows, stack.frames()):
                frame.f_trace = self._trace_line
            sys.settrace(self._trace_call)

    def stop(self) -> None:
        self.running = False
        if threading.get_ident() in self._previous:
            sys.settrace(self._previous.pop(threading.get_ident()))
            for frame in stack.frames():
                frame.f_trace = None

    def _trace_call(self, frame: FrameType, event: str, arg: object) -> Any:
        return self._trace_line if self.follows(frame) else None

    def _trace_line(self, frame: FrameType, event: str, arg: object) -> Any:
        if event == "line" and self.running:
            self._on_line(frame)
            stack.variables(frame)  # Python writes this copy back on return, so it must be fresh.
        return self._trace_line if self.running else None
