"""What every result has in common: its JSON, and the exit status of its verdict."""

import msgspec

from samerun.errors import Exit

EXITS = {
    **dict.fromkeys(("same", "passed", "valid"), Exit.PASSED),
    **dict.fromkeys(("diverged", "different", "failed", "invalid"), Exit.FAULT),
    "inconclusive": Exit.INCONCLUSIVE,
}


class Record(msgspec.Struct, kw_only=True):
    """Each kind has a `verdict`, in its own words."""

    @property
    def exit_status(self) -> Exit:
        return EXITS[self.verdict]  # type: ignore[attr-defined]

    def to_json(self) -> bytes:
        return to_json(self)


def to_json(value: object) -> bytes:
    try:
        encoded = msgspec.json.encode(value)
    except UnicodeEncodeError:
        encoded = msgspec.json.encode(_encodable(msgspec.to_builtins(value)))
    return msgspec.json.format(encoded) + b"\n"


def _encodable(value: object) -> object:
    """File names and pickled strings may hold lone surrogates, which UTF-8 cannot."""
    if isinstance(value, dict):
        return {_encodable(key): _encodable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
