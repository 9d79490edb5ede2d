"""Wording shared by messages and reports, and the text of a file that a person saved."""

import io
import json
from collections.abc import Collection
from pathlib import Path

LARGEST_SAVED = 16 << 20


def read_saved(path: Path) -> str:
    """The same text whether an editor saved it as UTF-8 or UTF-16, with a BOM or not, and however lines end."""
    with path.open("rb") as file:
        data = file.read(LARGEST_SAVED + 1)
    if len(data) > LARGEST_SAVED:
        raise ValueError(f"it is larger than {LARGEST_SAVED >> 20} MiB")
    return io.StringIO(data.decode(json.detect_encoding(data), "replace"), newline=None).read()


def printable(text: str) -> str:
    """Escape control characters, so that a file name or a log line cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if names[8:] else "")


def suggestion(word: str, known: Collection[str], before_list: str) -> str:
    """The known word that is closest, or else all of them."""
    import difflib  # Only on the way to an error.

    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"{before_list}: {', '.join(known)}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
