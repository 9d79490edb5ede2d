import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path

import click
import msgspec

from samerun import demo
from samerun.api import check
from samerun.errors import Exit, SamerunError
from samerun.reports.progress import ProgressLine
from samerun.reports.terminal import render


@click.command()
def command() -> None:
    """Watch two checkpoints of one script load, and only one resume the same run."""
    if importlib.util.find_spec("torch") is None:
        raise SamerunError(
            "no-torch", "The demo trains with PyTorch, which is not installed.", "Run: pip install torch"
        )
    script = Path(demo.__file__).with_name("train.py")
    click.echo(f"This script saves at steps 8 and 12, and both checkpoints load without an error:\n  {script}\n")
    click.secho("$ samerun check -- python train.py {dir}", bold=True)
    with tempfile.TemporaryDirectory() as folder, ProgressLine() as progress:
        shutil.copy(script, folder)
        result = check([sys.executable, script.name, "{dir}"], cwd=folder, progress=progress)
    click.echo(render(msgspec.structs.replace(result, logs=None, report=None)))
    if {point.step: point.verdict for point in result.points} != {8: "same", 12: "diverged"}:
        sys.exit(Exit.FAULT)
    click.echo("\nOnly step 8's checkpoint resumes the same run. Now try yours:\n  samerun check -- python train.py")
