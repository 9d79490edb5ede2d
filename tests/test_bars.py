import pytest

from samerun.bars import judge


@pytest.mark.parametrize(
    ("lost", "baseline", "no_loss", "no_regression"),
    [
        ([], [], "pass", "pass"),
        ([1], [], "regression", "regression"),
        ([1], [1], "known-gap", "pass"),
        ([1], [1, 2], "gap-closed", "pass"),
        ([], [1], "gap-closed", "pass"),
        ([1, 3], [1, 2], "regression", "regression"),
    ],
)
def test_a_regression_always_fails_and_a_known_gap_is_strict(lost, baseline, no_loss, no_regression):
    assert judge(lost, baseline, "no-loss").outcome == no_loss
    assert judge(lost, baseline, "no-regression").outcome == no_regression
    assert judge(lost, baseline).fails == (no_loss in ("regression", "gap-closed"))


def test_the_bars_are_kept_apart():
    standing = judge(["a", "c"], ["a", "b"])
    assert (standing.regressions, standing.known_gaps, standing.closed) == (["c"], ["a"], ["b"])
