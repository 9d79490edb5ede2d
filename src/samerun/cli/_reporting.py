"""The options that say where a result goes, shared by every command that has one."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from samerun.checking import logs
from samerun.drills.record import DrillResult
from samerun.result import Result

FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def reporting(function: Callable[..., tuple[Result | DrillResult, Callable[[], str]]]) -> Callable[..., None]:
    """The command returns its result and how to word it. This writes the files, prints it, and exits."""

    @click.option("--json", "json_file", type=FILE, help="Also write the result as JSON.")
    @functools.wraps(function)
    def reported(json_file: Path | None, **options: Any) -> None:
        result, words = function(**options)
        click.echo(words())
        if json_file:
            logs.write(json_file, result.to_json())
        sys.exit(result.exit_status)

    return reported
