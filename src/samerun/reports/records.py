"""The records that have a report, to and from JSON."""

from pathlib import Path

import msgspec

from samerun.drills.record import DrillResult
from samerun.errors import SamerunError
from samerun.formats.comparison.differences import Comparison
from samerun.result import Result
from samerun.rl.record import MatrixResult

Record = Result | DrillResult | Comparison | MatrixResult

MAX_FILE_BYTES = 256 << 20
_KINDS: dict[str, type[Record]] = {"check": Result, "drill": DrillResult, "diff": Comparison, "matrix": MatrixResult}


class _Label(msgspec.Struct):
    kind: str = "diff"
    """Early results of `diff` do not say."""
    version: int = 1
    schema: int = 1


def to_json(record: msgspec.Struct) -> bytes:
    try:
        encoded = msgspec.json.encode(record)
    except UnicodeEncodeError:
        encoded = msgspec.json.encode(_encodable(msgspec.to_builtins(record)))
    return msgspec.json.format(encoded) + b"\n"


def _encodable(value: object) -> object:
    """File names and pickled strings may hold lone surrogates, which UTF-8 cannot."""
    if isinstance(value, dict):
        return {_encodable(key): _encodable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def read(path: Path) -> Record:
    def refusal(why: str) -> SamerunError:
        advice = "Name a file that --json wrote, for a check, a drill, a diff or a scenario matrix."
        return SamerunError("bad-result", f"Cannot make a report of {path}: {why}.", advice)

    with open(path, "rb") as file:
        raw = file.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise refusal(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        text = raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        label = msgspec.json.decode(text, type=_Label)
        if label.kind not in _KINDS:
            raise refusal(f"its kind is {label.kind!r}")
        if (label.version, label.schema) != (1, 1):
            raise refusal("a newer samerun wrote it")
        record: Record = msgspec.json.decode(text, type=_KINDS[label.kind])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise refusal(str(error)) from error
    if isinstance(record, Result) and not record.points:
        raise refusal("it lists no resume")
    return record
