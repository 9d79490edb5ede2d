"""Keep a `for` loop's counter shifted. A plain transplant would last only until the loop's next turn."""

import dis
import itertools
from types import CodeType, FrameType

from samerun.probe.live import paths
from samerun.probe.plan import Slot

_BINDING = ("STORE_", "UNPACK_", "EXTENDED_ARG")


def _bodies(code: CodeType, name: str) -> set[int]:
    """Where the body begins, of each loop that binds `name`."""
    instructions, starts = list(dis.get_instructions(code)), set()
    for position, instruction in enumerate(instructions):
        if instruction.opname == "FOR_ITER":
            binding = list(itertools.takewhile(lambda i: i.opname.startswith(_BINDING), instructions[position + 1 :]))
            if any(name in (i.argval if isinstance(i.argval, tuple) else [i.argval]) for i in binding):
                starts.add(instructions[position + 1 + len(binding)].offset)
    return starts


class Shifts:
    def __init__(self) -> None:
        self._shifts: list[tuple[Slot, FrameType, set[int], int]] = []

    def __bool__(self) -> bool:
        return bool(self._shifts)

    def add_if_counter(self, slot: Slot, wanted: object) -> None:
        """To be called before the slot is written."""
        if type(wanted) is int and [accessor for accessor, _ in slot.path] == ["frame", "local"]:
            frame, held = paths.follow(slot.path[:1]), paths.follow(slot.path)
            if type(held) is int and (bodies := _bodies(frame.f_code, str(slot.path[1][1]))):
                self._shifts.append((slot, frame, bodies, wanted - held))

    def line_reached(self, frame: FrameType) -> None:
        for slot, own_frame, bodies, by in self._shifts:
            if frame is own_frame and frame.f_lasti in bodies:
                paths.bind(slot.path, paths.follow(slot.path) + by)
