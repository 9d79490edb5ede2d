"""`samerun check --compare samples` on jobs that keep a ledger."""

import pytest

IN_FLIGHT = [16, 17, 18, 19, 20, 21]
"""At the first checkpoint."""


def faults(outcome):
    return {kind: ids for kind, ids in outcome.result["samples"].items() if ids and kind != "fates"}


@pytest.mark.parametrize("flags", ["threads silent", "epochs steps=20", "metrics", "discard"])
def test_a_sound_job_is_the_same_after_two_kills_in_whatever_order(samples, flags):
    outcome = samples(flags)
    assert (outcome.status, outcome.result["evidence"], faults(outcome)) == (0, "samples", {})
    assert outcome.result["kills"] == 2 or flags == "discard"
    assert outcome.result["points"][0]["kinds"] == ["work in flight"]
    assert ("on purpose (too old)" in outcome.text) == (flags == "discard")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("lose silent", {"lost": IN_FLIGHT}),
        ("lose silent steps=20", {"lost": IN_FLIGHT}),
        ("lose epochs", {"lost": ["p0", "p1", "p16", "p17", "p18", "p19"]}),
        ("repeat", {"repeated": [14, 15]}),
        ("skip=3", {"lost": [22, 23, 24]}),
        ("hoard", {"lost": [16]}),
        ("restart", {"repeated": list(range(16))}),
        ("leap", {"stale": IN_FLIGHT}),
    ],
)
def test_a_fault_is_given_by_its_exact_ids(samples, flags, expected):
    outcome = samples(flags)
    assert (outcome.status, faults(outcome)) == (1, expected)
    assert outcome.check(f"samples-{next(iter(expected))}") == {"failed"}


def test_a_loss_that_takes_two_resumes_is_found_with_each_state_and_timeline(samples):
    outcome = samples("lose=2", "--kills", "1")
    assert faults(outcome) == {"lost": list(range(32, 38))}
    fates = outcome.result["samples"]["fates"]
    assert {fate["at_checkpoint"] for fate in fates} <= {"issued", "ready"} and len(fates) == 6
    second = [what for run, _, what in fates[0]["timeline"] if run == "resume from step 8"]
    assert [what for what in second if what != "ready"] == ["resume", "issued", "checkpoint", "trained", "kill"]


@pytest.mark.parametrize(
    ("flags", "status", "expected"), [("", 0, {}), ("lose", 1, {"lost": IN_FLIGHT}), ("lose silent", 3, {})]
)
def test_a_job_that_is_cut_short_is_judged_by_what_it_says_it_restored(samples, flags, status, expected):
    outcome = samples(f"total=100000 {flags}", "--steps", "20")
    assert (outcome.status, faults(outcome)) == (status, expected)
    assert ("ledger.restored" in outcome.text) == (status == 3)


def test_a_job_too_fast_to_pause_at_every_step_is_still_stopped_at_the_right_one(project):
    project.write(
        "train.py",
        """
        import itertools, pathlib, sys
        from samerun import ledger

        path = pathlib.Path(sys.argv[1], "state.json")
        for step in itertools.count(int(path.read_text()) if path.exists() else 0):
            ledger.issued([step])
            ledger.trained([step])
            if step == 1100:
                path.write_text("1101")
        """,
    )
    result = project.check("--compare", "samples", "--steps", "2345", "--kills", "1").result
    assert (result["verdict"], result["control_steps"], result["points"][0]["step"]) == ("same", 2345, 1101)


def test_a_stated_lag_holds_the_uninterrupted_run_too(samples):
    outcome = samples("total=22", "--max-lag", "1")
    assert faults(outcome) == {"stale": list(range(4, 22))} and "uninterrupted run itself" in outcome.result["reason"]


def test_a_run_that_never_saves_shows_that_saving_loses_samples(samples):
    outcome = samples("disturb total=30", "--no-save", "unsaved")
    assert (faults(outcome), outcome.check("saving-undisturbed")) == ({"lost": [16]}, {"failed"})
    assert samples("total=30", "--no-save", "unsaved").check("saving-undisturbed") == {"passed"}
    assert "[bad-no-save]" in samples("total=30", "--no-save", "misspelt").text


def test_a_sample_that_no_run_trains_on_is_never_the_same(samples):
    outcome = samples("ignore=38 total=62 every=16")
    assert outcome.status == 3 and "(38) and never trains" in outcome.result["reason"]


def test_a_resume_that_crashes_has_diverged(samples):
    outcome = samples("crash")
    assert (outcome.status, faults(outcome)) == (1, {}) and "KeyError at job.py" in outcome.result["reason"]


@pytest.mark.parametrize(
    ("call", "slug"),
    [
        ("pass", "no-samples"),
        ("ledger.issued([step])", "no-samples"),
        ("ledger.issued([step]); ledger.trained([str(step)])", "never-issued"),
        ("ledger.issued([step]); ledger.trained(step)", "bad-ledger-call"),
        ("ledger.issued([0.5]); ledger.trained([0.5])", "bad-ledger-call"),
    ],
)
def test_a_misused_ledger_is_an_error(project, call, slug):
    loop = f"for step in range(4):\n    {call}\n    open(sys.argv[1] + '/state.json', 'w').write(str(step))"
    project.write("train.py", f"import sys\nfrom samerun import ledger\n{loop}")
    outcome = project.check("--compare", "samples")
    assert outcome.status == 2 and f"[{slug}]" in outcome.text


EVERYWHERE = """
import asyncio, json, multiprocessing, subprocess, sys, threading
from pathlib import Path

import numpy as np
import samerun

path = Path(sys.argv[1], "state.json")
start = json.loads(path.read_text()) if path.exists() else 0


async def issue(ids):
    samerun.ledger.issued(ids)


subprocess.run([sys.executable, "-c", f"import samerun; samerun.ledger.issued(range({start}, 12))"], check=True)
for step in range(start, 12):
    asyncio.run(issue([("task", np.int64(step))]))
    version = step if sys.argv[2] == "versions" else None
    for target, ids in (samerun.ledger.ready, np.array([step])), (samerun.ledger.trained, [step, ("task", step)]):
        child = multiprocessing.get_context("fork").Process(target=target, args=[ids, version])
        child.start()
        child.join()
    if step == 5:  # The state after step 4 lands two steps late.
        writer = threading.Thread(target=path.write_text, args=["4"])
        writer.start()
        writer.join()
"""


@pytest.mark.parametrize(("versions", "status"), [("versions", 0), ("none", 3)])
def test_tasks_forks_and_subprocesses_are_heard_and_versions_date_a_late_save(project, versions, status):
    project.write("train.py", EVERYWHERE)
    outcome = project.check("--compare", "samples", "--kills", "1", command=f"python train.py {{dir}} {versions}")
    assert (outcome.status, outcome.result["points"][0]["step"]) == (status, 4)


RANKS = """
import json, os, sys
from pathlib import Path

from samerun import ledger

rank = int(os.fork() == 0)
os.environ.update(RANK=str(rank), WORLD_SIZE="2")
path = Path(sys.argv[1], f"rank{rank}.txt")
for step in range(json.loads(path.read_text()) + rank * int(sys.argv[2]) if path.exists() else 0, 12):
    ledger.issued([2 * step + rank])
    ledger.trained([2 * step + rank])
    if step == 3:
        path.write_text("4")
rank or os.wait()
"""


@pytest.mark.parametrize(("skip", "expected"), [(0, {}), (1, {"lost": [9]})])
def test_the_samples_of_all_ranks_are_judged_together(project, skip, expected):
    project.write("train.py", RANKS)
    outcome = project.check("--compare", "samples", command=f"python train.py {{dir}} {skip}")
    assert (outcome.status, faults(outcome)) == (skip, expected)


def test_outside_a_check_the_ledger_reads_nothing_and_imports_no_probe(project):
    code = "import samerun, sys; ids = iter('a'); samerun.ledger.trained(ids); print(*ids, 'msgspec' in sys.modules)"
    assert project.run("python", "-c", code).text == "a False\n"


def test_an_option_of_the_other_comparison_is_refused(samples, project):
    assert "--repair needs --compare bitwise" in samples("", "--repair").text
    assert "--max-lag needs --compare samples" in project.check("--max-lag", "1").text


@pytest.mark.parametrize(("ahead", "expected"), [(0, {}), (2, {"lost": [8, 9]})])
def test_a_background_save_that_lands_late_does_not_hide_what_it_lacks(project, ahead, expected):
    project.write(
        "train.py",
        """
        import pathlib, sys, threading, time
        from samerun import ledger

        path = pathlib.Path(sys.argv[1], "state.json")
        for cursor in range(int(path.read_text()) if path.exists() else 0, 14):
            time.sleep(0.06)
            ledger.issued([cursor])
            ledger.trained([cursor])
            if cursor == 7:
                threading.Timer(0.15, path.write_text, [str(cursor + 1 + int(sys.argv[2]))]).start()
        """,
    )
    outcome = project.check("--compare", "samples", command=f"python train.py {{dir}} {ahead}")
    assert (outcome.status, faults(outcome)) == (bool(ahead), expected)
