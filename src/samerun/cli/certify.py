import sys
from pathlib import Path

import click

from samerun.certificates.certifying import Signing, run_certify
from samerun.certificates.keys import Key
from samerun.certificates.policy import read_policy
from samerun.cli._job import job_options
from samerun.cli._reporting import FILE, ci_options, write_for_ci
from samerun.errors import SamerunError
from samerun.files import write
from samerun.jobs.job import Job
from samerun.reports import drills, terminal
from samerun.reports.certificates import digest_of_certification, render_certification
from samerun.reports.digest import of_error
from samerun.reports.folder import write_report
from samerun.reports.progress import ProgressLine
from samerun.settings import Settings


@click.command(context_settings={"allow_interspersed_args": False})
@job_options
@click.option("--policy", default="exact", metavar="NAME|FILE", help="exact (the default), spot, or a TOML file.")
@click.option("--key", type=click.Path(dir_okay=False, path_type=Path), help="An Ed25519 key to sign a pass with.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="samerun-certificate",
    show_default=True,
    help="The folder for the certificate and its evidence.",
)
@click.option("--json", "json_file", type=FILE, help="Also write the result as JSON.")
@ci_options
def command(
    job: Job,
    steps: int | None,
    timeout: float,
    fork: bool,
    policy: str,
    key: Path | None,
    out: Path,
    json_file: Path | None,
    **for_ci: Path | None,
) -> None:
    """Check and drill COMMAND against a policy, and sign a certificate if it passes.

    \b
        samerun keygen ~/.keys/samerun
        samerun certify --key ~/.keys/samerun -- python train.py --out {dir}
    """
    try:
        outputs = [path for path in (json_file, *for_ci.values()) if path]
        signing = Signing(Key.read(key, to_sign=True), out, outputs) if key else None
        with ProgressLine(quiet_seconds=10) as progress:
            settings = Settings(steps=steps, timeout=timeout, fork=fork)
            result = run_certify(job, read_policy(policy), settings, signing, progress)
    except (SamerunError, OSError) as error:
        write_for_ci(of_error("certify", error), for_ci)
        raise
    write_report(result.drill or result.check, Path.cwd())
    if result.check.exit_status:
        click.echo(terminal.render(result.check) + "\n")
    elif result.drill and result.drill.exit_status:
        click.echo(drills.render(result.drill) + "\n")
    click.echo(render_certification(result, policy))
    if json_file:
        write(json_file, result.to_json())
    write_for_ci(digest_of_certification(result, policy), for_ci)
    sys.exit(result.exit_status)
