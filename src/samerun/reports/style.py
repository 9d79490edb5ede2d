"""The look that all results share in a terminal."""

import shutil
import textwrap
from collections.abc import Iterable

import click

from samerun.errors import Exit
from samerun.record import EXITS
from samerun.text import printable

_COLOURS = {Exit.PASSED: "green", Exit.FAULT: "red", Exit.INCONCLUSIVE: "yellow"}


def _colour(word: str) -> str | None:
    return _COLOURS.get(EXITS.get("inconclusive" if word == "unknown" else word, Exit.COULD_NOT_RUN))


def verdict(word: str, shown: str = "") -> str:
    return click.style(shown or word.upper(), fg=_colour(word), bold=True)


def status(word: str) -> str:
    return click.style(f"{word:<8}", fg=_colour(word), dim=word == "skipped")


def row(label: str, *texts: str | None) -> list[str]:
    width = min(max(shutil.get_terminal_size().columns, 60), 110) - 10
    wrap = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False).wrap
    lines = [line for text in texts if text for line in wrap(printable(text))]
    return [f"  {click.style(('' if n else label).ljust(7), bold=True)} {line}" for n, line in enumerate(lines)]


def footer(said: str, report: str | None, logs: str | None = None) -> list[str]:
    said += f" Report: {report}" if report else f" Logs: {logs}" if logs else ""
    return [click.style(f"  {said.strip()}", dim=True)] if said else []


def joined(sections: Iterable[Iterable[str]]) -> str:
    return "\n\n".join(filter(None, map("\n".join, sections)))
