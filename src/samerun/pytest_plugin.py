"""The `samerun` fixture. Every pytest run loads this module, so it imports the rest only when a test asks."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from samerun.api import Words
    from samerun.drills.record import DrillResult
    from samerun.result import Result

Judged = TypeVar("Judged", "Result", "DrillResult")


class Samerun:
    """Each method fails the test wherever its command would not exit with 0.

    Keywords are those of `samerun.check`, the fields of its settings, and `baseline` and `bar`.
    """

    def check(self, command: Words, **options: Any) -> Result:
        from samerun.api import check
        from samerun.reports.terminal import render
        from samerun.settings import Settings

        return _must_pass(check, Settings, render, command, options)

    def drill(self, command: Words, **options: Any) -> DrillResult:
        from samerun.api import drill
        from samerun.drills.settings import DrillSettings
        from samerun.reports.drills import render

        return _must_pass(drill, DrillSettings, render, command, options)


def _must_pass(
    run: Callable[..., Judged], settings: type, render: Callable[[Judged], str], command: Words, options: dict[str, Any]
) -> Judged:
    import click

    from samerun import baseline
    from samerun.errors import SamerunError

    known, bar = options.pop("baseline", None), options.pop("bar", "no-loss")
    chosen = {
        field.name: (value,) if isinstance(field.default, tuple) and isinstance(value, str | int) else value
        for field in dataclasses.fields(settings)
        if (value := options.pop(field.name, None)) is not None
    }
    try:
        result = run(command, settings=settings(**chosen), **options)
        if known:
            baseline.hold(result, Path(known), bar)
    except SamerunError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    if result.exit_status:
        lead = f"{baseline.worded(result.against_baseline)}\n\n" if result.against_baseline else ""
        pytest.fail(lead + click.unstyle(render(result)), pytrace=False)
    return result


@pytest.fixture
def samerun(monkeypatch: pytest.MonkeyPatch) -> Samerun:
    """`samerun.check(COMMAND)` and `samerun.drill(COMMAND)` kill a training job, and fail unless it resumes."""
    # So that `python` is the one that runs the tests, even if its environment was not activated.
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    return Samerun()
