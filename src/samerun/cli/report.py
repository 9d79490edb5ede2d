"""`samerun report`."""

from pathlib import Path

import click

from samerun.cli._reporting import FILE, ci_options, write_for_ci
from samerun.errors import SamerunError
from samerun.files import write
from samerun.reports import records
from samerun.reports.digest import digest_of
from samerun.reports.folder import RESULT
from samerun.reports.page import render_page
from samerun.text import printable


@click.command()
@click.argument("result", default=RESULT, type=click.Path(path_type=Path))
@click.option("--html", type=FILE, help="Where to write the page.  [default: beside RESULT]")
@ci_options
def command(result: Path, html: Path | None, **files: Path | None) -> None:
    """Render a result again, from its JSON.

    RESULT is a file that --json wrote, or a copy of .samerun/last. By default it is the last result in this folder.
    """
    result = result / Path(RESULT).name if result.is_dir() else result
    if not result.exists():
        raise SamerunError("no-result", f"There is no {result}.", "Run a check first, or name a file from --json.")
    record = records.read(result)
    html = html or (result.with_name("report.html") if result.name == Path(RESULT).name else Path(f"{result}.html"))
    if any(path and path.exists() and path.samefile(result) for path in (html, *files.values())):
        raise click.UsageError(printable(f"{result} is the result, and would be written over."))
    write(html, render_page(record).encode())
    write_for_ci(digest_of(record), files)
    click.echo(printable(f"Report: {html}"))
