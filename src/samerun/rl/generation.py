"""More scenarios than anyone would write, from Hypothesis, which also shrinks the one that fails."""

from collections.abc import Callable, Sequence
from typing import get_args

import hypothesis
from hypothesis import strategies

from samerun.rl.baseline import GitRef, losses_of
from samerun.rl.record import State
from samerun.rl.samplers import SAMPLERS
from samerun.rl.scenarios import PromptGroup, Scenario
from samerun.rl.stage import cell_of, describe, playing, source_of

MOST_GROUPS = 12


@strategies.composite
def scenarios(draw: strategies.DrawFn) -> Scenario:
    lag, size, restarts = (draw(strategies.integers(*bounds)) for bounds in ((0, 3), (2, 4), (1, 2)))
    groups = strategies.tuples(
        strategies.sampled_from(get_args(State)),
        strategies.integers(1, size - 1),
        strategies.integers(0, 8),
        strategies.none() | strategies.integers(0, 8),
    )
    drawn = draw(strategies.lists(groups, min_size=1, max_size=MOST_GROUPS))
    made = (
        PromptGroup(number, state, {"reserved": 0, "partly generated": partly}.get(state, size), version, target_step)
        for number, (state, partly, version, target_step) in enumerate(drawn)
    )
    return Scenario("generated", lag, size, restarts, tuple(made))


def generated(
    adapter: type,
    *,
    examples: int = 100,
    samplers: Sequence[str] = tuple(SAMPLERS),
    baseline: GitRef | type | None = None,
) -> Callable[[], None]:
    """A test that no generated scenario loses a group, or, given a `baseline` to run, one that it kept."""
    source = source_of(adapter)

    def test() -> None:
        with playing(source) as play, losses_of(baseline, source) as known:

            @hypothesis.settings(
                max_examples=examples, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
            )
            @hypothesis.given(scenarios(), strategies.sampled_from(samplers))
            def holds(scenario: Scenario, sampler: str) -> None:
                recovery = play(scenario, sampler)
                cell = cell_of(source.name, scenario, sampler, "no-regression", recovery, known(scenario, sampler))
                if cell.fails:
                    raise AssertionError(f"{scenario!r} under {sampler}: {cell.error or describe(cell)}")

            holds()

    return test
