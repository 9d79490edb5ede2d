"""The records that have a report, read back from their JSON."""

from pathlib import Path

import msgspec

from samerun.drills.record import DrillResult
from samerun.errors import SamerunError
from samerun.files import read_saved
from samerun.formats.comparison.differences import Comparison
from samerun.result import Result
from samerun.rl.record import MatrixResult

Reported = Result | DrillResult | Comparison | MatrixResult

MOST_MIB = 256
_KINDS: dict[str, type[Reported]] = {"check": Result, "drill": DrillResult, "diff": Comparison, "matrix": MatrixResult}


class _Label(msgspec.Struct):
    kind: str = "diff"
    """Early results of `diff` do not say."""
    version: int = 1
    schema: int = 1


def read(path: Path) -> Reported:
    def refusal(why: str) -> SamerunError:
        advice = "Name a file that --json wrote, for a check, a drill, a diff or a scenario matrix."
        return SamerunError("bad-result", f"Cannot make a report of {path}: {why}.", advice)

    try:
        text = read_saved(path, MOST_MIB)
        label = msgspec.json.decode(text, type=_Label)
        if label.kind not in _KINDS:
            raise refusal(f"its kind is {label.kind!r}")
        if (label.version, label.schema) != (1, 1):
            raise refusal("a newer samerun wrote it")
        record: Reported = msgspec.json.decode(text, type=_KINDS[label.kind])
    except (ValueError, RecursionError) as error:
        raise refusal(str(error)) from error
    if isinstance(record, Result) and not record.points:
        raise refusal("it lists no resume")
    return record
