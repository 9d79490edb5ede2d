"""`samerun sandbox`."""

from pathlib import Path

import click

from samerun.certificates.keys import Key
from samerun.cli._reporting import FILE
from samerun.files import write
from samerun.jobs.logs import own_folder
from samerun.reports.progress import ProgressLine
from samerun.sandbox.page import render_sandbox
from samerun.sandbox.runs import record
from samerun.text import printable


@click.command()
@click.argument("page", required=False, type=FILE)
@click.option("--key", type=click.Path(dir_okay=False, path_type=Path), help="Sign with this Ed25519 key.")
def command(page: Path | None, key: Path | None) -> None:
    """Build a static page that shows samerun at work, from real Hugging Face and Lightning runs.

    PAGE is .samerun/sandbox.html by default. Its readers need only a browser.
    """
    signer = Key.read(key, to_sign=True) if key else None
    page = page or own_folder(Path()) / "sandbox.html"
    page.parent.mkdir(parents=True, exist_ok=True)  # Fail before the runs, not after.
    with ProgressLine() as progress:
        runs = record(progress)
    write(page, render_sandbox(runs, signer).encode())
    click.echo(printable(f"Sandbox: {page}"))
