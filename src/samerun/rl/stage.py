"""Play scenarios on an adapter, in a process of its own, and judge what came back."""

import contextlib
import inspect
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from samerun.bars import Bar, judge
from samerun.errors import SamerunError
from samerun.rl.player import Recovery, Source
from samerun.rl.record import Cell, GroupFate
from samerun.rl.scenarios import PromptGroup, Scenario

Play = Callable[[Scenario, str], Recovery]


def source_of(adapter: type) -> Source:
    if not inspect.isclass(adapter) or "<locals>" in adapter.__qualname__:
        problem = "An adapter must be a class at the top level of a module, so that a new process can import it."
        raise SamerunError("bad-adapter", problem)
    module = "adapter" if adapter.__module__ == "__main__" else adapter.__module__
    path = [os.path.abspath(entry) for entry in sys.path]
    return Source(os.path.abspath(inspect.getfile(adapter)), module, adapter.__qualname__, path)


@contextlib.contextmanager
def playing(source: Source, folder: str | None = None) -> Iterator[Play]:
    command = [sys.executable, "-P", "-c", "import samerun.rl.player as player; player.serve()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder, bufsize=0) as player:
        requests, answers = player.stdin, player.stdout
        assert requests and answers
        requests.write(msgspec.json.encode(source) + b"\n")

        def play(scenario: Scenario, sampler: str) -> Recovery:
            with contextlib.suppress(BrokenPipeError):
                requests.write(msgspec.json.encode((scenario, sampler)) + b"\n")
            if answer := answers.readline():
                return msgspec.json.decode(answer, type=Recovery)
            return Recovery(error=f"Importing {source.file} ended the process, with status {player.wait()}.")

        yield play


def lost_in(scenario: Scenario, recovery: Recovery) -> list[int]:
    return [group for group in scenario.in_flight if group not in recovery.held]


def cell_of(buffer: str, scenario: Scenario, sampler: str, bar: Bar, recovery: Recovery, known: list[int]) -> Cell:
    """`known` is what the baseline lost. No baseline excuses a group that should not have come back."""
    cell = Cell(buffer=buffer, scenario=scenario.name, sampler=sampler, bar=bar, outcome="error", error=recovery.error)
    if recovery.error:
        return cell
    held, trained = Counter(recovery.held), scenario.having("trained")
    cell.lost = lost_in(scenario, recovery)
    cell.repeated = sorted(group for group, times in held.items() if times > 1 or group in trained)
    cell.unexpected = sorted(held.keys() - {group.id for group in scenario.groups})
    standing = judge(cell.lost, known, bar)
    cell.outcome = "regression" if cell.repeated or cell.unexpected else standing.outcome
    cell.regressions, cell.known_gaps, cell.closed = standing.regressions, standing.known_gaps, standing.closed
    cell.groups = [GroupFate(**msgspec.structs.asdict(one), fate=_fate(one, cell, recovery)) for one in scenario.groups]
    return cell


def _fate(group: PromptGroup, cell: Cell, recovery: Recovery) -> Any:
    if group.id not in cell.lost:
        return "repeated" if group.id in cell.repeated else "restored" if group.id in recovery.held else "gone"
    return "lost" if recovery.stored is None else "index lost" if group.id in recovery.stored else "data lost"


def describe(cell: Cell) -> str:
    """What is wrong in a cell, if anything."""
    if cell.error:
        return cell.error.strip().rpartition("\n")[2]
    fates = {group.id: group for group in cell.groups}

    def told(group: int) -> str:
        fate = fates[group].fate.replace("index lost", "index lost, rows still stored")
        return f"{group} ({fates[group].state}{'' if fate == 'lost' else f'; {fate}'})"

    parts: dict[str, list[str] | list[int]] = {
        "lost": [told(group) for group in cell.regressions],
        "lost, as in the baseline": cell.known_gaps,
        "no longer lost, so update the baseline": cell.closed if cell.bar == "no-loss" else [],
        "would be trained on twice": cell.repeated,
        "never reserved": cell.unexpected,
    }
    return "; ".join(f"{what}: {', '.join(map(str, groups))}" for what, groups in parts.items() if groups)
