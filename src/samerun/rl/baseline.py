"""What a baseline loses: read from a file, or found by running a git ref or another adapter."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from samerun.errors import SamerunError
from samerun.files import read_saved, replace
from samerun.rl.player import Source
from samerun.rl.record import Cell
from samerun.rl.scenarios import Scenario
from samerun.rl.stage import lost_in, playing, source_of

UPDATE_VARIABLE = "SAMERUN_UPDATE_BASELINE"


@dataclass(frozen=True)
class GitRef:
    """A branch, tag or commit of the repository that holds the adapter."""

    ref: str


Baseline = GitRef | type | Path | None
Losses = Callable[[Scenario, str], list[int]]


def name_of(baseline: Baseline) -> str | None:
    if isinstance(baseline, GitRef):
        return f"git {baseline.ref}"
    if isinstance(baseline, Path):
        return baseline.name
    return None if baseline is None else baseline.__name__


@contextlib.contextmanager
def losses_of(baseline: Baseline, adapter: Source) -> Iterator[Losses]:
    if baseline is None or isinstance(baseline, Path):
        table = read(baseline) if baseline else {}
        yield lambda scenario, sampler: table.get(scenario.name, {}).get(sampler, [])
        return
    with contextlib.ExitStack() as stack:
        if isinstance(baseline, GitRef):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            play = stack.enter_context(
                playing(_check_out(baseline.ref, adapter, Path(folder, "tree")), folder + "/tree")
            )
        else:
            play = stack.enter_context(playing(source_of(baseline)))

        def losses(scenario: Scenario, sampler: str) -> list[int]:
            if (recovery := play(scenario, sampler)).error:
                raise SamerunError("bad-baseline", f"The baseline, {name_of(baseline)}, does not run.", recovery.error)
            return lost_in(scenario, recovery)

        yield losses


def read(path: Path) -> dict[str, dict[str, list[int]]]:
    try:
        return msgspec.json.decode(read_saved(path), type=dict[str, dict[str, list[int]]])
    except (OSError, ValueError) as error:
        advice = f"To write it from today's losses, run the tests with {UPDATE_VARIABLE}=1."
        raise SamerunError("bad-baseline", f"Cannot read the baseline {path}: {error}.", advice) from error


def update(path: Path, cells: list[Cell]) -> None:
    """Keeps what the file says of other scenarios and samplers, which may be another matrix's."""
    table = read(path) if path.exists() else {}
    for cell in cells:
        if not cell.error:
            table.setdefault(cell.scenario, {})[cell.sampler] = cell.lost
    rows = (f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in table.items())
    replace(path.resolve(), ("{\n" + ",\n".join(rows) + "\n}\n").encode())


def _check_out(ref: str, adapter: Source, tree: Path) -> Source:
    """The ref's own adapter if it has one, and otherwise today's. The repository is only read."""
    file = Path(adapter.file).resolve()
    root = Path(_git(file.parent, "rev-parse", "--show-toplevel"))
    commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    index = {"GIT_INDEX_FILE": str(tree.with_name("index")), "GIT_LFS_SKIP_SMUDGE": "1"}
    _git(root, "read-tree", "--no-sparse-checkout", commit, **index)
    _git(root, "checkout-index", "--all", f"--prefix={tree}/", **index)
    theirs = tree / file.relative_to(root)
    if not (theirs.is_file() and re.search(rf"class {re.escape(adapter.name)}\b".encode(), theirs.read_bytes())):
        theirs.parent.mkdir(parents=True, exist_ok=True)
        theirs.unlink(missing_ok=True)
        shutil.copyfile(file, theirs)
    moved = [
        tree / path.relative_to(root)
        for path in map(Path, map(os.path.realpath, adapter.path))
        if path.is_relative_to(root)
    ]
    first = [str(path) for path in (*moved, tree, tree / "src") if path.exists()]
    return Source(str(theirs), adapter.module, adapter.name, [*first, *adapter.path], str(root))


def _git(folder: Path, *words: str, **variables: str) -> str:
    done = subprocess.run(["git", *words], cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        problem = f"Cannot check out the baseline: git {' '.join(words)} said: {done.stderr.strip()}"
        raise SamerunError("bad-baseline", problem, "A shallow clone may have to fetch that ref first.")
    return done.stdout.removesuffix("\n")
