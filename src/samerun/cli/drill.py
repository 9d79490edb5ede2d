import re
from collections.abc import Callable
from typing import Any

import click

from samerun.cli._baseline import baseline_options
from samerun.cli._job import POSITIVE, job_options
from samerun.cli._reporting import reporting
from samerun.drills.drilling import run_drill
from samerun.drills.record import FAMILIES, DrillResult
from samerun.drills.settings import NOTICES, SIGNALS, DrillSettings
from samerun.jobs.job import Job
from samerun.reports.drills import render
from samerun.reports.progress import ProgressLine


class Amount(click.ParamType):  # type: ignore[type-arg]
    """A number with one of some units."""

    def __init__(self, name: str, units: dict[str, int]) -> None:
        self.name, self.units = name, units

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d+\.?\d*)\s*([a-z]*)", str(value).strip().lower())
        if not found or found[2] not in self.units or not int(amount := float(found[1]) * self.units[found[2]]):
            self.fail(f"{value!r} is not a positive number with one of: {', '.join(filter(None, self.units))}.")
        return int(amount)


_BYTES = {unit + end: 1 << 10 * power for power, unit in enumerate("kmgt", 1) for end in ("", "b", "ib")} | {"": 1}
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@click.command(context_settings={"allow_interspersed_args": False}, epilog=f"Families: {', '.join(FAMILIES)}.")
@job_options
@click.option("--only", multiple=True, metavar="FAMILY,...", help="Run just these families.")
@click.option("--case", "cases", multiple=True, metavar="NAME", help="Run just this case of an earlier drill.")
@click.option("--states", type=click.IntRange(0), metavar="N", help="The most states for each family; 0 for all.")
@click.option(
    "--saves", type=click.IntRange(2), default=DrillSettings.saves, metavar="N", help="Watch at least N saves."
)
@click.option("--notice", type=click.Choice(list(NOTICES)), default=DrillSettings.notice, help="Whose preemption.")
@click.option("--signal", type=click.Choice(SIGNALS), help="In place of that notice's signal.")
@click.option("--grace", type=POSITIVE, metavar="SECONDS", help="In place of that notice's grace period.")
@click.option("--ranks", type=click.IntRange(1), metavar="N", help="For workers: resume with this many ranks.")
@click.option("--memory-cap", type=Amount("size", _BYTES), help="Kill a resume's process that passes this, such as 8G.")
@click.option("--mtbf", type=Amount("time", _SECONDS), help="Your mean time between failures, such as 12h.")
@click.option("--timed/--no-timed", default=True, help="Time a recovery in a fresh process.")
@click.option("--verbose", "-v", is_flag=True, help="List every drill.")
@reporting
@baseline_options
def command(job: Job, only: tuple[str, ...], verbose: bool, **settings: Any) -> tuple[DrillResult, Callable[[], str]]:
    """Crash COMMAND inside its saves, damage its checkpoints, preempt it, and time its recovery.

    \b
        samerun drill -- python train.py --out {dir}
        samerun drill --only kill-in-save,bit-flip -- python train.py --out {dir}
    """
    families = tuple(name for names in only for name in re.split(r"[,\s]+", names) if name)
    with ProgressLine(quiet_seconds=10) as progress:
        result = run_drill(job, DrillSettings(only=families, **settings), progress)
    return result, lambda: render(result, verbose)
