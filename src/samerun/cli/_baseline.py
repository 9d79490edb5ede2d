"""The options that hold a check or a drill against a file of known gaps."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from samerun import baseline as baselines
from samerun.bars import Bar
from samerun.drills.record import DrillResult
from samerun.result import Result

Held = TypeVar("Held", Result, DrillResult)
Command = Callable[..., tuple[Held, Callable[[], str]]]


def baseline_options(function: Command[Held]) -> Command[Held]:
    """Goes below `reporting`."""

    @click.option("--baseline", type=click.Path(dir_okay=False, path_type=Path), help="A file of known gaps.")
    @click.option("--update-baseline", is_flag=True, help="Write this run's gaps to that file.")
    @click.option(
        "--bar",
        type=click.Choice(get_args(Bar)),
        default="no-loss",
        help="With no-regression, a gap that has closed does not fail.",
    )
    @functools.wraps(function)
    def held(baseline: Path | None, update_baseline: bool, bar: Bar, **options: Any) -> tuple[Held, Callable[[], str]]:
        if baseline is None:
            if update_baseline:
                raise click.UsageError("--update-baseline needs --baseline FILE.")
            return function(**options)
        if options.get("at") or options.get("cases"):
            raise click.UsageError("--baseline needs the whole of a check or of a family, so not --at or --case.")
        baselines.read(baseline, update_baseline)  # Before the job runs.
        result, words = function(**options)
        standing = baselines.hold(result, baseline, bar, update_baseline)
        return result, lambda: f"{words()}\n\n{baselines.worded(standing)}"

    return held
