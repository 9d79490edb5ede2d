from collections.abc import Callable
from typing import Any

import click

from samerun.api import split_words
from samerun.checking import run_check
from samerun.cli._baseline import baseline_options
from samerun.cli._job import POSITIVE, job_options
from samerun.cli._reporting import FILE, reporting
from samerun.jobs.job import Job
from samerun.reports.progress import ProgressLine
from samerun.reports.terminal import render
from samerun.result import Result
from samerun.settings import Settings

MILD = ("reproducibility", "rng.torch", "rng.python", "rng.numpy", "rng.generator", "data")


@click.command(context_settings={"allow_interspersed_args": False})
@job_options
@click.option(
    "--compare",
    type=click.Choice(["bitwise", "samples"]),
    default=Settings.compare,
    help="samples: ask only that the same samples are trained on, in any order.",
)
@click.option("--kills", type=click.IntRange(1), default=Settings.kills, metavar="N", help="Samples: kills in a row.")
@click.option("--max-lag", type=click.IntRange(0), metavar="N", help="Samples: how many versions old one may be.")
@click.option("--no-save", default="", metavar="'WORDS'", help="Samples: words for a run that never saves.")
@click.option("--at", multiple=True, type=click.IntRange(0), metavar="STEP", help="Resume only from this step's save.")
@click.option("--tolerance", type=POSITIVE, metavar="R", help="Judge a noisy job by this relative difference.")
@click.option("--repeats", type=click.IntRange(3), metavar="N", help="Judge a noisy job by the spread of N resumes.")
@click.option("--accept", multiple=True, type=click.Choice(MILD), help="Exit 0 if this costs only reproducibility.")
@click.option("--diagnose/--no-diagnose", default=True, help="Prove the cause of a divergence.")
@click.option("--repair", is_flag=True, help="Repair the cause, and verify that with a second kill.")
@click.option("--repair-file", type=FILE, help="Where to write a verified repair.")
@click.option("--advisor", metavar="URL", help="Ask this OpenAI-compatible API for a hypothesis.")
@click.option("--advisor-model", default=Settings.advisor_model, metavar="NAME", help="The model to ask there.")
@click.option(
    "--advisor-timeout",
    type=POSITIVE,
    default=Settings.advisor_timeout,
    metavar="SECONDS",
    help="How long to wait for it.",
)
@click.option("--advisor-payload", type=FILE, help="Write the exact request that an advisor gets.")
@click.option("--verbose", "-v", is_flag=True, help="List every check.")
@reporting
@baseline_options
def command(job: Job, verbose: bool, no_save: str, **settings: Any) -> tuple[Result, Callable[[], str]]:
    """Run COMMAND, kill it, resume it, and say whether it is the same run.

    {dir} in a word or in a config file is an empty scratch folder:

    \b
        samerun check -- python train.py --out {dir}
        samerun check --resume '--ckpt {checkpoint}' -- python train.py
    """
    with ProgressLine() as progress:
        result = run_check(job, Settings(no_save=split_words(no_save), **settings), progress)
    return result, lambda: render(result, verbose)
