import json

import pytest

from samerun import SamerunError, baseline
from samerun.drills.record import Drill, DrillResult, Family
from samerun.result import Cause, Check, Diagnosis, Result, SampleAccount


def checked(*causes, verdict=None, explained=True, failed=(), **more):
    return Result(
        verdict=verdict or ("diverged" if causes else "same"),
        evidence="bitwise",
        checks=[Check(name, "failed") for name in failed],
        points=[],
        causes=[Cause(kind="state", variable=name, confirmed=True, summary="") for name in causes],
        diagnosis=Diagnosis(4, 3, (5, 12) if explained else None),
        **more,
    )


def drilled(**outcomes):
    statuses = {"recovered": "passed", "unknown": "unknown"}
    families = [Family(name=name, status=statuses.get(outcome, "failed")) for name, outcome in outcomes.items()]
    drills = [
        Drill(family=name, outcome=outcome, passed=outcome == "recovered", case=name, what="")
        for name, outcome in outcomes.items()
    ]
    seen = {family.status for family in families}
    verdict = "failed" if "failed" in seen else "inconclusive" if "unknown" in seen else "passed"
    return DrillResult(verdict=verdict, families=families, findings=[], drills=drills)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "gaps.json"


@pytest.fixture
def status(file):
    def held(result, **options):
        baseline.hold(result, file, **options)
        return result.exit_status

    return held


@pytest.mark.parametrize(
    ("now", "no_loss", "no_regression"),
    [
        (lambda: checked("ema"), 0, 0),
        (lambda: checked("ema", "cursor"), 1, 1),
        (lambda: checked("cursor"), 1, 1),
        (lambda: checked(), 1, 0),
        (lambda: checked("ema", explained=False), 1, 1),
        (lambda: checked("ema", failed=["losses"]), 0, 0),
        (lambda: checked("ema", failed=["resume-exit"]), 1, 1),
        (lambda: checked(verdict="inconclusive"), 3, 3),
        (lambda: checked(verdict="diverged", samples=SampleAccount(lost=[1])), 1, 1),
    ],
)
def test_a_check_against_each_bar(status, now, no_loss, no_regression):
    assert status(checked("ema"), update=True) == 0
    assert (status(now()), status(now(), bar="no-regression")) == (no_loss, no_regression)


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"missing": "lost", "truncate": "recovered"}, 0),
        ({"missing": "silent", "truncate": "recovered"}, 1),
        ({"missing": "lost", "truncate": "lost"}, 1),
        ({"missing": "recovered"}, 1),
        ({"truncate": "recovered"}, 0),
        ({"missing": "lost", "truncate": "unknown"}, 3),
        ({"missing": "unknown"}, 3),
        ({"missing": "unknown", "truncate": "lost"}, 1),
    ],
)
def test_a_drill_is_held_only_in_the_families_that_it_judged(status, now, expected):
    assert status(drilled(missing="lost", truncate="recovered"), update=True) == 0
    assert status(drilled(**now)) == expected


def test_an_update_keeps_what_was_not_run(status, file):
    for result in (checked("ema"), drilled(missing="lost", truncate="lost"), drilled(truncate="recovered")):
        status(result, update=True)
    assert json.loads(file.read_text()) == {"samerun-baseline": 1, "check": ["state: ema"], "drill": ["missing: lost"]}


def test_what_was_not_understood_is_never_recorded(status, file):
    assert status(checked("ema", explained=False), update=True) == 1
    assert status(checked(verdict="inconclusive"), update=True) == 3
    assert not file.exists()
    file.write_text(json.dumps({"samerun-baseline": 1, "check": [baseline.UNEXPLAINED]}))
    assert status(checked(verdict="diverged", explained=False)) == 1


@pytest.mark.parametrize("text", ["", "{}", '{"name": "mine"}', '{"samerun-baseline": 1, "checks": []}'])
def test_another_file_is_not_written_over(status, file, text):
    file.write_text(text)
    with pytest.raises(SamerunError, match="bad-baseline"):
        status(checked(), update=True)
    assert file.read_text() == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_the_same_after_an_editor(status, file, encoding):
    status(checked("é"), update=True)
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert status(checked("é")) == 0


def test_a_real_gap_is_known_though_its_lines_move_and_hides_no_new_one(project):
    noisy = {"setup": "random.seed(0)", "before": "x = x + random.random()"}
    project.script(**noisy)
    assert "[bad-baseline]" in project.check("--baseline", "gaps.json").text
    assert project.check("--baseline", "gaps.json", "--update-baseline").status == 0
    project.script(setup="random.seed(0)\ndrift = 0.0", before="drift += 0.1\nx = x + random.random() + drift")
    outcome = project.check("--baseline", "gaps.json")
    held = outcome.result["against_baseline"]
    assert (outcome.status, held["regressions"], held["closed"]) == (1, ["state: drift"], [])
    assert any(gap.startswith("rng.python") for gap in held["known_gaps"])
    assert "FAILED against the baseline: 1 regression" in outcome.text
