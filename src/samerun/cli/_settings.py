"""Defaults for a command's options, from `[tool.samerun]` in the nearest pyproject.toml."""

import shlex
import tomllib
from pathlib import Path
from typing import Any

import click

from samerun.api import split_words
from samerun.errors import SamerunError
from samerun.files import read_saved
from samerun.text import suggestion

OF_THE_JOB = ("command", "resume", "resume_command", "checkpoint", "output", "save_every")
SHARED = (*OF_THE_JOB, "steps", "timeout", "fork")
"""What other commands take from check's table. The rest of theirs is in a table of their own, within it."""
OWN_TABLES = ("drill", "certify")


def load(ctx: click.Context, *_: object) -> None:
    found = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = next(filter(Path.is_file, found), None)
    if path is None:
        return
    try:
        table: dict[str, Any] = tomllib.loads(read_saved(path)).get("tool", {}).get("samerun", {})
    except ValueError as error:
        raise SamerunError("bad-settings", f"Cannot read {path}: {error}.") from error
    root = ctx.find_root()
    assert isinstance(root.command, click.Group)
    own = table.get(ctx.info_name or "", {}) if ctx.info_name != "check" else {}
    common = {key: value for key, value in table.items() if not (key in OWN_TABLES and isinstance(value, dict))}
    ctx.default_map = _defaults(root.command.get_command(root, "check"), common, path, "tool.samerun")
    if ctx.info_name != "check":
        ctx.default_map = {name: value for name, value in ctx.default_map.items() if name in SHARED}
        ctx.default_map |= _defaults(ctx.command, own, path, f"tool.samerun.{ctx.info_name}")


def _defaults(command: click.Command | None, table: dict[str, Any], path: Path, title: str) -> dict[str, Any]:
    assert command
    known = {param.opts[0].removeprefix("--"): param for param in command.params if param.expose_value}
    defaults = {}
    for key, value in table.items():
        if (param := known.get(key.replace("_", "-"))) is None:
            advice = suggestion(key, known, "The settings are")
            raise SamerunError("bad-settings", f"{path} has an unknown setting under [{title}]: {key}.", advice)
        defaults[str(param.name)] = _as_typed(param, value)
    return defaults


def _as_typed(param: click.Parameter, value: Any) -> Any:
    """Commands may be strings or lists of words, and a list of one need not be written as a list."""
    if param.nargs == -1:
        return split_words(value) if isinstance(value, str) else value
    if param.multiple:
        return value if isinstance(value, list) else [value]
    return shlex.join(map(str, value)) if isinstance(value, list) else value
