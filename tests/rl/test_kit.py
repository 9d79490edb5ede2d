"""The scenario matrix, run by a real pytest on buffers that are known to lose groups."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from samerun.errors import SamerunError
from samerun.rl import Scenario, matrix

LOST = {
    "next step complete": ([], [12, 13, 14]),
    "far outside the window": ([], [9, 10]),
    "partly generated": ([12, 14], [13]),
    "two batches in flight": ([12, 14, 16, 17], [13, 15]),
    "an evicted group": ([12, 14], [13]),
    "leaving a hole": ([12, 14], []),
}
"""If only committed groups are saved, and what more if none is."""


@pytest.fixture
def kit(project):
    shutil.copy(Path(__file__).with_name("buffers.py"), project.folder)
    project.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    def run(tests, *options):
        project.write("test_it.py", f"from buffers import *\nfrom samerun.rl import *\n{tests}")
        (result := project.folder / ".samerun/last/result.json").unlink(missing_ok=True)
        outcome = project.run("pytest", "-q", "-p", "no:cacheprovider", *options)
        print(outcome.text)
        outcome.result = json.loads(result.read_text())["cells"] if result.exists() else None
        return outcome

    return run


def test_the_bars_are_kept_apart_and_every_cell_is_reported_even_under_x(kit):
    outcome = kit("test = matrix(WindowedOnly, baseline=Committed, no_regression=['weight_fifo', 'in_order'])", "-x")
    assert outcome.status == 1 and "regressions: 10, known gaps: 4, passes: 4" in outcome.text
    assert Counter(cell["outcome"] for cell in outcome.result) == {"regression": 10, "known-gap": 4, "pass": 4}
    for cell in outcome.result:
        gaps, regressions = LOST[cell["scenario"]]
        regressions = [] if cell["sampler"] == "windowed" else regressions
        assert (cell["known_gaps"], cell["regressions"]) == (gaps, regressions)
        fates = {group["id"]: group["fate"] for group in cell["groups"] if "lost" in group["fate"]}
        assert fates == dict.fromkeys(gaps, "data lost") | dict.fromkeys(regressions, "index lost")


def test_our_buffer_passes_every_cell_and_generated_scenarios(kit):
    outcome = kit("test = matrix(Ours)\ntest_more = generated(Ours, examples=40)")
    assert outcome.status == 0 and [cell["outcome"] for cell in outcome.result] == ["pass"] * 18


def test_a_generated_failure_is_shrunk_to_a_scenario_that_can_be_pasted(kit):
    outcome = kit("test = generated(Committed, samplers=['in_order'])")
    assert "Scenario('generated', lag=0).reserved(0) under in_order: lost: 0 (reserved; data lost)" in outcome.text


def test_a_known_gap_is_a_strict_expected_failure(kit, project):
    tests = "test = matrix({}, samplers=['windowed'], baseline='known.json')"
    assert "SAMERUN_UPDATE_BASELINE=1" in kit(tests.format("Committed")).text
    project.environment["SAMERUN_UPDATE_BASELINE"] = "1"
    assert "2 passed, 4 xfailed" in kit(tests.format("Committed")).text
    del project.environment["SAMERUN_UPDATE_BASELINE"]
    known = project.folder / "known.json"
    known.write_text(known.read_text(), "utf-8-sig", newline="\r\n")
    closed = kit(tests.format("Ours"))
    assert "4 failed, 2 passed" in closed.text and "update the baseline: 12, 14" in closed.text


def test_a_git_ref_is_run_and_the_repository_is_left_as_it_was(kit, project):
    project.write("library.py", "SAVES = True")
    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.com"
    for words in ("init",), ("add", "library.py", "buffers.py"), ("commit", "-m", "a"):
        assert project.run(*git, *words).status == 0
    project.write("library.py", "SAVES = False")
    before = {path: data for path, data in project.files().items() if ".git" in path.parts}
    adapter = "import library\nclass Mine(Committed):\n    index = lambda self: self.rows() * library.SAVES\n"
    outcome = kit(adapter + "test = matrix(Mine, samplers=['in_order'], baseline=GitRef('HEAD'))")
    assert {cell["scenario"]: (cell["known_gaps"], cell["regressions"]) for cell in outcome.result} == LOST
    assert before == {path: data for path, data in project.files().items() if ".git" in path.parts}

    project.write("untracked.py", "")
    outcome = kit("import untracked\n" + adapter + "test = matrix(Mine, baseline=GitRef('HEAD'))", "-x")
    assert "imported untracked from the working tree" in outcome.text and outcome.status == 1


def test_memory_does_not_survive_and_neither_a_repeat_nor_an_error_is_excused(kit):
    cases = "scenarios=[Scenario('one').trained(1).committed(2)], samplers=['windowed']"
    tests = (
        f"test_{name} = matrix({name}, {cases}{more})"
        for name, more in (("InMemory", ""), ("Forgetful", ", baseline=Forgetful"), ("Broken", ""))
    )
    in_memory, forgetful, broken = kit("\n".join(tests), "-x").result
    assert (in_memory["lost"], in_memory["groups"][1]["fate"]) == ([2], "lost")
    assert (forgetful["outcome"], forgetful["repeated"]) == ("regression", [1])
    assert broken["outcome"] == "error" and "OSError: no such index" in broken["error"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Scenario("a").trained(1).evicted(1),
        lambda: Scenario("a").partly_generated(1, finished=2),
        lambda: Scenario("a").reserved([1, 2]),
        lambda: matrix(Counter, no_regression=["in-order"]),
        lambda: matrix(Counter, scenarios=[]),
    ],
)
def test_a_scenario_that_cannot_be_is_refused(mistake):
    with pytest.raises(SamerunError, match="bad-scenario"):
        mistake()
