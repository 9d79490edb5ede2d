"""The options that say what a job is, shared by every command that runs one."""

import functools
import signal
import sys
from collections.abc import Callable
from typing import Any

import click

from samerun.api import make_job
from samerun.cli import _settings
from samerun.settings import Settings

POSITIVE = click.FloatRange(0, min_open=True)

_OPTIONS = [
    click.option("--config", hidden=True, is_flag=True, is_eager=True, expose_value=False, callback=_settings.load),
    click.option(
        "--resume", default="", metavar="'WORDS'", help="Words to add when resuming. May hold {checkpoint}, {step}."
    ),
    click.option("--resume-command", default="", metavar="'COMMAND'", help="A whole other command to resume with."),
    click.option("--checkpoint", metavar="GLOB", help="Which file or folder is the checkpoint."),
    click.option("--output", multiple=True, metavar="DIR", help="A hard-coded output folder; the job sees it empty."),
    click.option(
        "--save-every", type=click.IntRange(1), metavar="N", help="Make Trainer or Lightning save every N steps."
    ),
    click.option("--steps", type=click.IntRange(2), metavar="N", help="Stop the job after N steps."),
    click.option(
        "--timeout",
        type=POSITIVE,
        default=Settings.timeout,
        metavar="SECONDS",
        help="Stop the job after this long, and call it hung if it takes no step for as long.  [default: 600]",
    ),
    click.option("--fork/--no-fork", default=True, help="Import once, and fork each resume."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED),
]


def job_options(function: Callable[..., None]) -> Callable[..., None]:
    """The command is given `job`, and `steps`, `timeout` and `fork` among its other options."""

    @functools.wraps(function)
    def with_job(**options: Any) -> None:
        for name in ("SIGTERM", "SIGHUP"):
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
        function(job=make_job(**{name: options.pop(name) for name in _settings.OF_THE_JOB}), **options)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), with_job)
