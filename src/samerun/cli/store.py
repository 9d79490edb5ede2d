"""`samerun store`: look after a checkpoint store."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from samerun.errors import Exit, SamerunError
from samerun.files import read_saved
from samerun.store import listing
from samerun.store.keeper import Keeper
from samerun.store.retention import Retention
from samerun.text import counted, printable

MOST_MIB = 256
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def command() -> None:
    """List, verify, roll back, prune, archive and export a store's checkpoints.

    STORE is a folder or a URL. CHECKPOINT is a step or an id.
    """


def _which(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _echo(text: str) -> None:
    click.echo(printable(text))


def _checkpoint(required: bool = True) -> Callable[[Any], Any]:
    return click.argument("checkpoint", required=required, callback=lambda ctx, param, text: _which(text))


def _subcommand(run: Callable[..., None]) -> click.Command:
    @command.command(run.__name__.rstrip("_"))
    @click.argument("store")
    @click.option("--key", type=FILE, help="A file with the HMAC key's bytes, or an Ed25519 key in PEM.")
    @functools.wraps(run)
    def opened(store: str, key: Path | None, **arguments: Any) -> None:
        keeper = Keeper(store, key=key.read_bytes() if key else None)
        if keeper.is_empty() and not keeper.failures():
            raise SamerunError("no-such-checkpoint", f"{store} is not a store, or has no checkpoint yet.")
        run(keeper, **arguments)

    return opened


@_subcommand
@click.option("--last", type=click.IntRange(0), default=20, show_default=True, help="How many; 0 for all.")
def list_(store: Keeper, last: int) -> None:
    """List the newest checkpoints, and any failed saves."""
    _echo(listing.table(store, last))


@_subcommand
@_checkpoint(required=False)
def verify(store: Keeper, checkpoint: int | str | None) -> None:
    """Check every byte of one checkpoint, or of all."""
    sound = True
    for found in (store.checkpoints() if checkpoint is None else []) or [store.find(checkpoint)]:
        try:
            _echo(f"{found.id} is sound, {listing.authorship(store, store.verify(found))}.")
        except SamerunError as error:
            sound = False
            _echo(str(error))
    raise SystemExit(Exit.PASSED if sound else Exit.FAULT)


@_subcommand
@_checkpoint()
def rollback(store: Keeper, checkpoint: int | str) -> None:
    """Make the next restore use an earlier checkpoint."""
    _echo(f"Rolled back. The next restore will use {store.rollback(checkpoint)}.")


@_subcommand
@click.option("--last", type=int, required=True, help="Keep this many of the newest steps.")
@click.option("--best", default=1, show_default=True, help="Keep this many of the best by each metric.")
@click.option("--every", type=int, help="Keep the steps that are multiples of this.")
@click.option("--archive", metavar="STORE", help="Copy the others here before deleting them.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
def prune(store: Keeper, dry_run: bool, **policy: Any) -> None:
    """Delete the checkpoints that a policy does not keep."""
    names = store.prune(Retention(**policy), dry_run=dry_run)
    _echo("\n".join([*names, f"{'Would delete' if dry_run else 'Deleted'} {counted(len(names), 'checkpoint')}."]))


@_subcommand
@_checkpoint()
def delete(store: Keeper, checkpoint: int | str) -> None:
    """Delete one checkpoint, such as a damaged one."""
    _echo(f"Deleted {store.delete(checkpoint)}.")


@_subcommand
@_checkpoint()
@click.option("--reason", default="")
def hold(store: Keeper, checkpoint: int | str, reason: str) -> None:
    """Forbid the deletion of a checkpoint."""
    _echo(f"Holding {store.hold(checkpoint, reason)}.")


@_subcommand
@_checkpoint()
def release(store: Keeper, checkpoint: int | str) -> None:
    """Lift a hold."""
    _echo(f"Released {store.release(checkpoint)}.")


@_subcommand
@_checkpoint()
@click.argument("to")
def archive(store: Keeper, checkpoint: int | str, to: str) -> None:
    """Copy a checkpoint to the store TO, and verify it there."""
    _echo(f"Archived {store.archive(checkpoint, to)} in {to}.")


@_subcommand
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_checkpoint(required=False)
@click.option("--entry", default="model", show_default=True, help="The entry of the state to export.")
def export(store: Keeper, file: Path, checkpoint: int | str | None, entry: str) -> None:
    """Write the weights of a checkpoint to a safetensors FILE."""
    _echo(f"Exported {entry} of {store.export(file, checkpoint, entry)} to {file}.")


@_subcommand
@click.option("--check", "report", type=FILE, required=True, help="What `samerun check --json` wrote.")
def savings(store: Keeper, report: Path) -> None:
    """Say how many bytes reuse saves, for a job that has passed `samerun check`."""
    _echo(listing.savings(store, read_saved(report, MOST_MIB)))
