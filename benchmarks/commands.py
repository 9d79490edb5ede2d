"""Each command that runs a job, through the command line, Python and pytest, on a small job and on GPT-2."""

import os
import shutil

from measure import Row, benchmark, in_turns, race, run

GPT2 = "env MODEL=openai-community/gpt2 LENGTH=8 python finetune.py"
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def interfaces(folder, verb, job, status):
    """Under pytest, less what pytest takes for a test that does nothing."""
    (folder / f"test_{verb}.py").write_text(f"def test(samerun):\n    samerun.{verb}({job!r})\n")
    (folder / "test_nothing.py").write_text("def test(): ...\n")
    return {
        verb: (f"samerun {verb} -- {job}", status),
        f"{verb}, from Python": [
            "python",
            "-c",
            f"import samerun; assert samerun.{verb}({job!r}).exit_status == {status}",
        ],
        f"{verb}, from pytest": (f"pytest -q test_{verb}.py", status),
        "pytest": "pytest -q test_nothing.py",
    }


def against_a_plain_run(times, targets):
    plain, pytest = times.pop("plain"), times.pop("pytest")
    for what, seconds in times.items():
        yield Row(
            what, seconds - pytest * what.endswith("pytest"), "a plain run", plain, targets.get(what.split(",")[0])
        )


@benchmark
def small(folder):
    job = "python images.py {dir}"
    (folder / "policy.toml").write_text("drills = 'kill-in-save'")
    run(folder, "samerun keygen ../key")
    commands = {
        "plain": "python images.py out",
        **interfaces(folder, "check", job, 0),
        "check and diagnosis": (f"samerun check -- {job} forget", 1),
        "check, diagnosis and repair": (f"samerun check --repair -- {job} forget", 1),
        "check of samples": f"samerun check --compare samples -- {job}",
        **interfaces(folder, "drill", job, 1),
        "certify, with one family": f"samerun certify --policy policy.toml --key ../key -- {job}",
    }
    times = race(folder, commands)
    times["repair, with its check"] = times.pop("check, diagnosis and repair")
    yield from against_a_plain_run(times, {"check": 1.5, "check and diagnosis": 2.5, "drill": 10})
    reading = {"verify": "samerun verify --key ../key.pub", "report": "samerun report"}
    times = race(folder, reading | {"torch": "python -c 'import torch'"})
    yield from (Row(what, times[what], "`import torch`", times["torch"]) for what in reading)


@benchmark
def gpt2(folder):
    """Full fine-tuning for six short steps, with 1.5 GB of state."""
    run(folder, f"{GPT2} out")  # Downloads the model.
    for name in "ab":
        shutil.copyfile(folder / "out/last.pt", folder.parent / name)
    drill = "samerun drill --states 2 --no-timed --only kill-in-save,disk-full,bit-flip,missing-key"
    commands = {
        "plain": f"{GPT2} out",
        **interfaces(folder, "check", f"{GPT2} {{dir}}", 0),
        "check and diagnosis": (f"samerun check -- {GPT2} {{dir}} forget", 1),
        "nine drills": (f"{drill} -- {GPT2} {{dir}}", 1),
    }
    times = race(folder, commands, rounds=1)
    yield Row("check and diagnosis", times.pop("check and diagnosis"), "the check", times["check"], 2)
    yield from against_a_plain_run(times, {})
    times = race(folder, {"diff": "samerun diff ../a ../b", "cmp": "cmp ../a ../b"})
    yield Row("diff with a copy", times["diff"], "`cmp`", times["cmp"])


@benchmark
def report(folder):
    """Of a real check of 100,000 steps, from the navigation to the first frame after the load."""
    from playwright.sync_api import sync_playwright

    run(folder, "samerun check --no-diagnose --at 90000 --steps 100001 -- python long.py {dir}", [1])
    path = folder / ".samerun/last/report.html"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())

        def painted():
            (page := browser.new_page()).goto(path.as_uri())
            return page.evaluate(PAINTED) / 1000

        yield Row("opening a report of 100,000 steps", in_turns({0: painted}, 5)[0], "the limit", 1, 1)
    yield Row("its size", os.path.getsize(path) / 1e3, "the limit", 2000, 1, "kB")
