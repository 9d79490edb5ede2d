"""A scenario matrix: every scenario under every sampler, each against its bar."""

import functools
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from samerun.bars import Bar
from samerun.errors import SamerunError
from samerun.rl import baseline as baselines
from samerun.rl.baseline import UPDATE_VARIABLE, Baseline
from samerun.rl.record import Cell
from samerun.rl.scenarios import Scenario
from samerun.rl.stage import cell_of, playing, source_of


@dataclass(eq=False)
class Matrix:
    adapter: type
    scenarios: Sequence[Scenario]
    samplers: Sequence[str]
    baseline: Baseline = None
    no_regression: Collection[str | tuple[str, str]] = ()
    """Samplers, scenarios or (scenario, sampler) pairs. All other cells must lose nothing."""

    def __post_init__(self) -> None:
        if not self.cases or len({(scenario.name, sampler) for scenario, sampler in self.cases}) < len(self.cases):
            raise SamerunError("bad-scenario", "A matrix needs scenarios and samplers, each with a name of its own.")
        names = {name for scenario, sampler in self.cases for name in _names(scenario, sampler)}
        if unknown := [name for name in self.no_regression if name not in names]:
            raise SamerunError("bad-scenario", f"no_regression names {unknown[0]!r}, which is not in the matrix.")

    @property
    def cases(self) -> list[tuple[Scenario, str]]:
        return [(scenario, sampler) for scenario in self.scenarios for sampler in self.samplers]

    def bar(self, scenario: Scenario, sampler: str) -> Bar:
        return "no-loss" if _names(scenario, sampler).isdisjoint(self.no_regression) else "no-regression"

    @functools.cached_property
    def cells(self) -> list[Cell] | SamerunError:
        """Played once for all its cases, even if the baseline turns out not to work."""
        try:
            return self._play()
        except SamerunError as error:
            return error

    def _play(self) -> list[Cell]:
        source, name = source_of(self.adapter), self.adapter.__name__
        with playing(source) as play:
            played = [(*case, self.bar(*case), play(*case)) for case in self.cases]
        if isinstance(self.baseline, Path) and os.environ.get(UPDATE_VARIABLE) == "1":
            baselines.update(self.baseline, [cell_of(name, *one, []) for one in played])
        with baselines.losses_of(self.baseline, source) as known:
            cells = [cell_of(name, *one, known(*one[:2])) for one in played]
        for cell in cells:
            cell.baseline = baselines.name_of(self.baseline)
        return cells


def _names(scenario: Scenario, sampler: str) -> set[str | tuple[str, str]]:
    return {sampler, scenario.name, (scenario.name, sampler)}
