import sys
from pathlib import Path

import click

from samerun.certificates.keys import Key
from samerun.certificates.policy import read_policy
from samerun.certificates.verifying import verify
from samerun.cli._reporting import FILE
from samerun.files import write
from samerun.reports.certificates import render_verification


@click.command()
@click.argument("certificate", type=click.Path(path_type=Path), default="samerun-certificate")
@click.option(
    "--key",
    "keys",
    required=True,
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A public key that you trust. May be repeated.",
)
@click.option("--policy", metavar="NAME|FILE", help="The policy that it must have been issued under.")
@click.option(
    "--code",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The job's folder, if not this one.",
)
@click.option("--no-code", is_flag=True, help="Leave the code out, if you do not have it.")
@click.option("--json", "json_file", type=FILE, help="Also write the result as JSON.")
def command(
    certificate: Path, keys: tuple[Path, ...], policy: str | None, code: Path, no_code: bool, json_file: Path | None
) -> None:
    """Say, offline, whether a trusted key signed CERTIFICATE, and whether its code or evidence has since changed."""
    trusted = [Key.read(key) for key in keys]
    found = verify(certificate, trusted, None if no_code else code, None if policy is None else read_policy(policy))
    click.echo(render_verification(found))
    if json_file:
        write(json_file, found.to_json())
    sys.exit(found.exit_status)
