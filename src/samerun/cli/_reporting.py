"""The options that say where a result goes, shared by every command that has one."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from samerun.errors import SamerunError
from samerun.files import write
from samerun.reports.digest import Digest, digest_of, of_error
from samerun.reports.folder import write_report
from samerun.reports.junit import render_junit
from samerun.reports.markdown import render_markdown
from samerun.reports.records import Reported
from samerun.reports.sarif import render_sarif

FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

_FOR_CI = {"junit": render_junit, "sarif": render_sarif, "markdown": render_markdown}
_OPTIONS = [
    click.option("--markdown", type=FILE, help="Also write a Markdown summary."),
    click.option("--sarif", type=FILE, help="Also write the findings as SARIF."),
    click.option("--junit", type=FILE, help="Also write JUnit XML."),
]


def reporting(function: Callable[..., tuple[Reported, Callable[[], str]]]) -> Callable[..., None]:
    """The command returns its result and how to word it. This writes the files, prints it, and exits."""

    @click.option("--json", "json_file", type=FILE, help="Also write the result as JSON.")
    @ci_options
    @functools.wraps(function)
    def reported(json_file: Path | None, **options: Any) -> None:
        files = {name: options.pop(name) for name in _FOR_CI}
        try:
            result, words = function(**options)
        except (SamerunError, OSError) as error:  # CI must not find the files of an earlier pass.
            write_for_ci(of_error(str(click.get_current_context().info_name), error), files)
            raise
        write_report(result, Path.cwd())
        click.echo(words())
        if json_file:
            write(json_file, result.to_json())
        write_for_ci(digest_of(result), files)
        sys.exit(result.exit_status)

    return reported


def ci_options(function: Callable[..., None]) -> Callable[..., None]:
    return functools.reduce(lambda decorated, option: option(decorated), _OPTIONS, function)


def write_for_ci(digest: Digest, files: dict[str, Path | None]) -> None:
    for name, path in files.items():
        if path:
            write(path, _FOR_CI[name](digest).encode())
