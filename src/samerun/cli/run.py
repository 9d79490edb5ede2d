import os
from pathlib import Path

import click

from samerun.diagnosis.repair import load_fitting
from samerun.jobs.environment import with_probe
from samerun.probe import REPAIR_VARIABLE


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--repair",
    required=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="A file written by `samerun check --repair`.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def command(repair: Path, command: tuple[str, ...]) -> None:
    """Run COMMAND for real, with a verified repair on."""
    load_fitting(repair, Path.cwd())
    # The job takes this process's place, so that a scheduler's signals and its exit status are its own.
    os.execvpe(command[0], command, with_probe(dict(os.environ)) | {REPAIR_VARIABLE: str(repair)})
