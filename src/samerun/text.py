"""Wording shared by messages and reports."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence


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


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def command_line(words: Iterable[str]) -> str:
    """As `shlex.join`, but a shell leaves a placeholder alone."""
    is_plain = re.compile(r"([\w@%+=:,./-]|\{\w+\})+").fullmatch
    return " ".join(word if is_plain(word) else shlex.quote(word) for word in words)
