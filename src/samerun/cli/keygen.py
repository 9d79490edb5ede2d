from pathlib import Path

import click

from samerun.certificates.keys import Key
from samerun.text import printable


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Make an Ed25519 key in FILE, for `certify`, and its public half in FILE.pub, for `verify`."""
    key, public = Key.generate(), Path(f"{file}.pub")
    key.write(file, public)
    click.echo(printable(f"Made the key {key.id}.\nKeep {file} secret and out of git. Give readers {public}."))
