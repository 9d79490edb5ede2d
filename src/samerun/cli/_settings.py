"""Defaults for a command's options, from `[tool.samerun]` in the nearest pyproject.toml."""

import difflib
import shlex
import tomllib
from pathlib import Path
from typing import Any

import click

from samerun.errors import SamerunError


def load(ctx: click.Context, *_: object) -> None:
    found = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = next(filter(Path.is_file, found), None)
    if path is None:
        return
    try:
        table: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("samerun", {})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SamerunError("bad-settings", f"Cannot read {path}: {error}.") from error
    known = {param.opts[0].removeprefix("--"): param for param in ctx.command.params if param.expose_value}
    ctx.default_map = {}
    for key, value in table.items():
        if (param := known.get(key.replace("_", "-"))) is None:
            close = difflib.get_close_matches(key, known, n=1)
            advice = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(known)}."
            raise SamerunError("bad-settings", f"{path} has an unknown setting under [tool.samerun]: {key}.", advice)
        ctx.default_map[str(param.name)] = _as_typed(param, value)


def _as_typed(param: click.Parameter, value: Any) -> Any:
    """Commands may be strings or lists of words, and a list of one need not be written as a list."""
    if param.nargs == -1:
        return shlex.split(value) if isinstance(value, str) else value
    if param.multiple:
        return value if isinstance(value, list) else [value]
    return shlex.join(map(str, value)) if isinstance(value, list) else value
