"""The records of format version 1, as docs/store-format.md describes them."""

import hashlib
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import blake3
from msgspec import Meta, Struct

from samerun.errors import SamerunError
from samerun.store.problems import Damaged

SCHEMA = 1
CHUNK = 4 << 20
NAME = r"(\d{8})-step(\d+)-[0-9a-f]{16}"

Algorithm = Literal["blake3", "sha256"]
Capability = Literal["weights_only", "training_state", "replay_oriented"]
Tree = Any  # a value as JSON
Count = Annotated[int, Meta(ge=0)]
FileName = Annotated[str, Meta(pattern=rf"\A{NAME}-r\d+-\d+\.safetensors\Z")]

HASHES: dict[str, Callable[[Any], Any]] = {"blake3": blake3.blake3, "sha256": hashlib.sha256}

# The name that safetensors uses: the name that torch uses, and the bytes in one element.
DTYPES = {
    "BOOL": ("bool", 1),
    "U8": ("uint8", 1),
    "I8": ("int8", 1),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "U16": ("uint16", 2),
    "I16": ("int16", 2),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "U32": ("uint32", 4),
    "I32": ("int32", 4),
    "F32": ("float32", 4),
    "U64": ("uint64", 8),
    "I64": ("int64", 8),
    "F64": ("float64", 8),
    "C64": ("complex64", 8),
}


def split(tree: Tree) -> tuple[str, Any]:
    """A node's tag and its body. The tag of a plain JSON value is empty."""
    if type(tree) is dict and len(tree) == 1:
        ((tag, body),) = tree.items()
        if tag[:1] == "$":
            return tag, body
    return "", tree


class Metric(Struct):
    """A measured value. Two values are compared only if they were measured under the same protocol."""

    value: float | None
    protocol: str
    better: Literal["lower", "higher"] = "lower"

    def __post_init__(self) -> None:
        if self.better not in ("lower", "higher") or not isinstance(self.protocol, str):
            raise SamerunError("bad-argument", 'A Metric needs a protocol, and better="lower" or "higher".')
        self.value = float(self.value) if self.value is not None and math.isfinite(self.value) else None

    @property
    def cost(self) -> float:
        """Lower is better, and a value that was not finite is worst."""
        if self.value is None:
            return math.inf
        return self.value if self.better == "lower" else -self.value


class Shard(Struct, frozen=True):
    origin: tuple[Count, ...]
    whole: tuple[Count, ...]


class Object(Struct, omit_defaults=True, gc=False):
    """One tensor, or one shard of it, as a byte range in a file."""

    name: str
    dtype: str
    shape: tuple[Count, ...]
    length: Count
    algorithm: Algorithm
    file: str
    offset: Count
    digests: list[str]
    hint: int
    device: str = "cpu"
    shard: Shard | None = None
    ranks: list[int] | None = None

    @property
    def whole(self) -> tuple[int, ...]:
        return self.shard.whole if self.shard else self.shape

    @property
    def origin(self) -> tuple[int, ...]:
        return self.shard.origin if self.shard else (0,) * len(self.shape)


class File(Struct):
    length: Count
    header_length: Count
    header_digest: str


class Versions(Struct, frozen=True):
    architecture: str | None = None
    dataset: str | None = None
    preprocessing: str | None = None


class Environment(Struct):
    program: str
    platform: str
    libraries: dict[str, str]
    ranks: Annotated[int, Meta(ge=1)]
    devices: list[str]
    durability: Literal["synced", "best_effort"]


class Manifest(Struct, kw_only=True):
    schema: int = SCHEMA
    id: str
    run: str
    parent: str | None
    rolled_back_from: str | None = None
    step: Count
    epoch: float | None
    time: str
    capability: Capability
    signer: str | None
    config: Tree
    versions: Versions
    metrics: dict[str, Metric]
    environment: Environment
    algorithm: Algorithm
    chunk: Annotated[int, Meta(ge=1, le=64 << 20)] = CHUNK
    # Each entry has one tree if all ranks agree on it, else one for each rank.
    state: dict[str, Annotated[list[Tree], Meta(min_length=1)]]
    files: dict[FileName, File]
    objects: list[Object]

    def check_coverage(self) -> None:
        """Each object must lie inside a listed file, and the shards of a tensor must add up to it."""
        uncovered: dict[str, int] = {}
        for item in self.objects:
            file, elements = self.files.get(item.file), math.prod(item.shape)
            if (
                file is None
                or item.dtype not in DTYPES
                or item.length != elements * DTYPES[item.dtype][1]
                or not file.header_length <= item.offset <= file.length - item.length
                or len(item.digests) != -(-item.length // self.chunk)
            ):
                raise Damaged(problem=f"the manifest's record of {item.name} does not add up")
            if item.shard:
                uncovered[item.name] = uncovered.get(item.name, math.prod(item.whole)) - elements
        if names := [name for name, elements in uncovered.items() if elements]:
            raise Damaged(problem=f"the shards of {names[0]} do not cover it")

    def objects_of(self, rank: int) -> dict[str, list[Object]]:
        found: dict[str, list[Object]] = {}
        for item in self.objects:
            if item.ranks is None or rank in item.ranks:
                found.setdefault(item.name, []).append(item)
        return found

    @property
    def length(self) -> int:
        return sum(item.length for item in self.objects)
