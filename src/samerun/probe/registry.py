"""What has been given to `samerun.adapt`, by the job and by the built-in adapters alike."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, get_args

# In the order in which they are put back: what a tensor is comes before what it holds.
Part = Literal[
    "ties",
    "optimizer-parameters",
    "parameters",
    "buffers",
    "modes",
    "gradients",
    "optimizer-state",
    "optimizer-settings",
    "scheduler",
    "scaler",
    "rng.torch",
    "rng.cuda",
    "rng.python",
    "rng.numpy",
    "rng.generator",
    "value",
]
"""What a piece of state is for, which gives a cause its kind. A `value` is classed by its effect."""
PARTS = get_args(Part)


class Exposed(NamedTuple):
    part: Part
    read: Callable[[], Any]
    write: Callable[[Any], object]


class Holder(NamedTuple):
    kind: type
    part: Part
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    when: Callable[[Any], bool]


class Codec(NamedTuple):
    kind: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any, Any], Any]


class Taught(NamedTuple):
    holders: dict[str, Holder]
    codec: tuple[str, Codec] | None


class Loop(Protocol):
    def begin_step(self, parameters: object, optimizer: object, batch: object) -> None: ...
    def end_step(self, parameters: object, optimizer: object, loss: object) -> None: ...
    def saving(self, path: str | None, wait: Callable[[], object] | None) -> None: ...
    def loaded(self, path: str) -> None: ...


exposed: dict[str, Exposed] = {}
holders: dict[tuple[type, Part], Holder] = {}
codecs: dict[str, Codec] = {}
by_type: dict[type, Taught] = {}
"""What of those applies to each type met so far. Cleared when they change."""
loop: Loop | None = None
"""Who hears of reported steps. There is nobody outside a check or a repair."""
