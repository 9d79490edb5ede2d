"""The `samerun` command. Each subcommand is the `command` of a module that loads only when called."""

import importlib
import pkgutil
from typing import Any

import click

from samerun.errors import Exit, SamerunError
from samerun.text import printable

INTERRUPTED = 130


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SamerunError, OSError) as error:
            click.echo(printable(str(error)), err=True)
            ctx.exit(Exit.COULD_NOT_RUN)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="samerun")
def main() -> None:
    """Kill a training job, resume it, and prove that it is the same run, or what was lost.

    Exit status: 0 passed, 1 found a fault, 2 could not run, 3 inconclusive.
    """
