"""The scenario matrix as pytest cases. A session that runs one reports them all, even under -x."""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import pytest

from samerun.errors import SamerunError
from samerun.reports.folder import write_report
from samerun.rl.baseline import GitRef
from samerun.rl.cells import Matrix
from samerun.rl.record import MatrixResult
from samerun.rl.samplers import SAMPLERS
from samerun.rl.scenarios import SCENARIOS, Scenario
from samerun.rl.stage import describe, source_of
from samerun.text import columns, printable

_PLUGIN = "samerun-matrix"
_TALLY = {"regression": "regressions", "known-gap": "known gaps", "gap-closed": "gaps closed", "pass": "passes"}


def matrix(
    adapter: type,
    *,
    scenarios: Sequence[Scenario] = SCENARIOS,
    samplers: Sequence[str] = tuple(SAMPLERS),
    baseline: str | os.PathLike[str] | GitRef | type | None = None,
    no_regression: Collection[str | tuple[str, str]] = (),
) -> Callable[..., None]:
    """A test with a case for each scenario and sampler. Assign it to a name that starts with `test_`.

    A `baseline` file is found from the adapter's own. `no_regression` names the samplers, scenarios or pairs of
    them that need only keep what the baseline kept. All other cases must lose nothing.
    """
    beside = Path(source_of(adapter).file).parent
    located = beside / baseline if isinstance(baseline, str | os.PathLike) else baseline
    table = Matrix(adapter, scenarios, samplers, located, no_regression)
    ids = [f"{one.name}-{sampler}-{table.bar(one, sampler)}".replace(" ", "_") for one, sampler in table.cases]

    @pytest.mark.parametrize("case", range(len(ids)), ids=ids)
    def test(case: int, request: pytest.FixtureRequest) -> None:
        if not request.config.pluginmanager.has_plugin(_PLUGIN):
            request.config.pluginmanager.register(_Summary(), _PLUGIN)
        if isinstance(table.cells, SamerunError):
            pytest.fail(str(table.cells), pytrace=False)
        cell = table.cells[case]
        if cell.fails:
            pytest.fail(cell.error or f"{cell.outcome}: {describe(cell)}", pytrace=False)
        if cell.outcome == "known-gap":
            pytest.xfail(describe(cell))

    test.matrix = table  # type: ignore[attr-defined]
    return test


class _Summary:
    def __init__(self) -> None:
        self.result, self.started = MatrixResult(cells=[]), time.monotonic()

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        tables = (getattr(getattr(item, "function", None), "matrix", None) for item in session.items)
        for table in dict.fromkeys(table for table in tables if isinstance(table, Matrix)):
            if "cells" in vars(table) or exitstatus != pytest.ExitCode.INTERRUPTED:
                self.result.cells += [] if isinstance(table.cells, SamerunError) else table.cells
        self.result.seconds = round(time.monotonic() - self.started, 2)
        if self.result.cells:
            write_report(self.result, session.config.invocation_params.dir)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        cells = self.result.cells
        if not cells:
            return
        terminalreporter.section("samerun scenario matrix")
        rows = [(cell.buffer, cell.scenario, cell.sampler, cell.bar, cell.outcome, describe(cell)) for cell in cells]
        for line, cell in zip(columns(rows), cells, strict=True):
            terminalreporter.line(printable(line), red=cell.fails, yellow=cell.outcome == "known-gap")
        tally = Counter(_TALLY.get(cell.outcome, "errors") for cell in cells)
        counts = ", ".join(f"{word}: {tally[word]}" for word in (*_TALLY.values(), "errors") if tally[word])
        terminalreporter.line(counts + (f". Report: {self.result.report}" if self.result.report else ""))
