import signal
import sys
from pathlib import Path
from typing import Any

import click

from samerun.api import check
from samerun.checking import logs
from samerun.cli import _settings
from samerun.reports.progress import ProgressLine
from samerun.reports.terminal import render
from samerun.settings import Settings

MILD = ("reproducibility", "rng.torch", "rng.python", "rng.numpy", "rng.generator", "data")
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_POSITIVE = click.FloatRange(0, min_open=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--config", hidden=True, is_flag=True, is_eager=True, expose_value=False, callback=_settings.load)
@click.option(
    "--resume", default="", metavar="'WORDS'", help="Words to add when resuming. May hold {checkpoint}, {step}."
)
@click.option("--resume-command", default="", metavar="'COMMAND'", help="A whole other command to resume with.")
@click.option("--checkpoint", metavar="GLOB", help="Which file or folder is the checkpoint.")
@click.option("--output", multiple=True, metavar="DIR", help="A hard-coded output folder; the job sees it empty.")
@click.option("--at", multiple=True, type=click.IntRange(0), metavar="STEP", help="Resume only from this step's save.")
@click.option("--save-every", type=click.IntRange(1), metavar="N", help="Make Trainer or Lightning save every N steps.")
@click.option("--steps", type=click.IntRange(2), metavar="N", help="Stop the job after N steps.")
@click.option(
    "--timeout",
    type=_POSITIVE,
    default=Settings.timeout,
    metavar="SECONDS",
    help="Stop the job after this long, and call it hung if it takes no step for as long.  [default: 600]",
)
@click.option("--tolerance", type=_POSITIVE, metavar="R", help="Judge a noisy job by this relative difference.")
@click.option("--repeats", type=click.IntRange(3), metavar="N", help="Judge a noisy job by the spread of N resumes.")
@click.option("--accept", multiple=True, type=click.Choice(MILD), help="Exit 0 if this costs only reproducibility.")
@click.option("--diagnose/--no-diagnose", default=True, help="Prove the cause of a divergence.")
@click.option("--repair", is_flag=True, help="Repair the cause, and verify that with a second kill.")
@click.option("--repair-file", type=_FILE, help="Where to write a verified repair.")
@click.option("--advisor", metavar="URL", help="Ask this OpenAI-compatible API for a hypothesis.")
@click.option("--advisor-model", default=Settings.advisor_model, metavar="NAME", help="The model to ask there.")
@click.option(
    "--advisor-timeout",
    type=_POSITIVE,
    default=Settings.advisor_timeout,
    metavar="SECONDS",
    help="How long to wait for it.",
)
@click.option("--advisor-payload", type=_FILE, help="Write the exact request that an advisor gets.")
@click.option("--fork/--no-fork", default=True, help="Import once, and fork each resume.")
@click.option("--json", "json_file", type=_FILE, help="Also write the result as JSON.")
@click.option("--verbose", "-v", is_flag=True, help="List every check.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def command(
    command: tuple[str, ...],
    resume: str,
    resume_command: str,
    checkpoint: str | None,
    output: tuple[str, ...],
    save_every: int | None,
    json_file: Path | None,
    verbose: bool,
    **settings: Any,
) -> None:
    """Run COMMAND, kill it, resume it, and say whether it is the same run.

    {dir} in a word or in a config file is an empty scratch folder:

    \b
        samerun check -- python train.py --out {dir}
        samerun check --resume '--ckpt {checkpoint}' -- python train.py
    """
    for name in ("SIGTERM", "SIGHUP"):
        signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    with ProgressLine() as progress:
        result = check(
            command,
            resume=resume,
            resume_command=resume_command,
            checkpoint=checkpoint,
            output=output,
            save_every=save_every,
            settings=Settings(**settings),
            progress=progress,
        )
    click.echo(render(result, verbose))
    if json_file:
        logs.write(json_file, result.to_json())
    sys.exit(result.exit_status)
