"""The errors of reading: a checkpoint that is broken, and one that is past a limit."""

import json
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from samerun.errors import SamerunError

# What a parser raises when it meets something other than what its format promises.
MISMATCHES = (
    *(ArithmeticError, AttributeError, LookupError, NotImplementedError, TypeError, ValueError),
    *(lzma.LZMAError, struct.error, zipfile.BadZipFile, zlib.error),
)


class Damaged(SamerunError):
    """The checkpoint is at fault, as opposed to the request or this reader."""


class Malformed(ValueError):
    """Raised under `parsing`, which adds the file's name."""


def cut_off(name: str, detail: str) -> Damaged:
    advice = "The save or the copy did not finish. Copy it again, or use an earlier checkpoint."
    return Damaged("truncated", f"{name} is cut off: {detail}.", advice)


def past_limit(name: str, detail: str) -> SamerunError:
    return SamerunError("past-limit", f"{name} {detail}.", "samerun does not read past that limit.")


@contextmanager
def parsing(name: str, kind: str) -> Iterator[None]:
    """Blame the file for whatever goes wrong in parsing it."""
    try:
        yield
    except EOFError as error:
        raise cut_off(name, f"the {kind} ends early") from error
    except RecursionError as error:
        raise past_limit(name, "is nested too deeply") from error
    except MISMATCHES as error:
        # Other messages quote the file, which may hold credentials.
        is_own = type(error) in (Malformed, json.JSONDecodeError, zipfile.BadZipFile)
        detail = str(error)[:200] if is_own else "its structure is not what the format requires"
        raise Damaged("malformed", f"{name} is not a valid {kind}: {detail}.") from error


def text(value: object) -> str:
    if not isinstance(value, str):
        raise Malformed("a name is not a string")
    return value
