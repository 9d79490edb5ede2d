"""`samerun inspect`."""

from pathlib import Path

import click

from samerun.files import write
from samerun.reports.checkpoints import render_inspection


@click.command("inspect")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--quick", is_flag=True, help="Read only the headers: no checksums, digests or search for NaNs.")
@click.option("--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Also write JSON here.")
@click.pass_context
def command(ctx: click.Context, path: Path, quick: bool, json_file: Path | None) -> None:
    """Say what a checkpoint holds, and whether it is sound.

    PATH is a file or a folder. Nothing in it is executed.
    """
    from samerun.formats.inspection.describe import inspect_checkpoint

    inspection = inspect_checkpoint(path, quick=quick)
    click.echo(render_inspection(inspection))
    if json_file:
        write(json_file, inspection.to_json())
    ctx.exit(inspection.exit_status)
