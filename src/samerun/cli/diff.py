"""`samerun diff`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from samerun.cli._reporting import reporting
from samerun.files import read_saved
from samerun.formats.comparison.differences import Comparison
from samerun.formats.parts import Part
from samerun.reports.checkpoints import render_comparison

TOLERANCE = click.FloatRange(min=0)


def _read_key_map(ctx: click.Context, parameter: click.Parameter, rules: tuple[str, ...]) -> dict[str, str]:
    key_map: dict[str, str] = {}
    for rule in rules:
        old, equals, new = rule.partition("=")
        try:
            key_map |= {old: new} if equals else msgspec.json.decode(read_saved(Path(rule)), type=dict[str, str])
        except (OSError, ValueError) as error:
            raise click.BadParameter(f"{rule!r} is not OLD=NEW, or a JSON file of such pairs ({error})") from error
    return key_map


@click.command("diff")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@click.option("--only", type=click.Choice(list(map(str, Part))), multiple=True, help="Compare only this part.")
@click.option("--ignore", metavar="GLOB", multiple=True, help="Leave out the keys that match.")
@click.option(
    "--map",
    "key_map",
    metavar="OLD=NEW",
    multiple=True,
    callback=_read_key_map,
    help="Rename words in A's keys. Also takes a JSON file of such pairs.",
)
@click.option("--atol", type=TOLERANCE, default=0.0, metavar="NUMBER", help="Let floats differ by this much.")
@click.option("--rtol", type=TOLERANCE, default=0.0, metavar="NUMBER", help="And by this share of A's value.")
@reporting
def command(a: Path, b: Path, **options: Any) -> tuple[Comparison, Callable[[], str]]:
    """Say whether two checkpoints hold the same state, and if not, what happened to it.

    A is the original and B its conversion or copy, each in any format. Nothing in them is executed.
    """
    from samerun.formats.comparison.compare import diff_checkpoints

    comparison = diff_checkpoints(a, b, **options)
    return comparison, lambda: render_comparison(comparison)
