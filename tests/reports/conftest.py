"""A real browser, one real check whose names are full of markup, and a record of each other kind."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from samerun import diff_checkpoints
from samerun.cli import main
from samerun.drills.record import Coverage, Drill, DrillResult, Family, Finding, Recovery, Stage
from samerun.reports.records import read
from samerun.result import Check, Point, Result, SampleAccount, SampleFate
from samerun.rl.record import Cell, GroupFate, MatrixResult

QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
MARKUP = "<img src=x onerror=alert(1)></pre></script>]]>&amp;\"'`|[a](b)*{0}"
JOB = """
import sys
from pathlib import Path

import torch

torch.manual_seed(0)
model, rows = torch.nn.Linear(4, 1), torch.randn(7, 3, 4)
path, start = Path(sys.argv[1], "<u>last.pt"), 0
memory = type("Memory", (), {})()
setattr(memory, NAME := "<img src=x>", 0.0)
if path.exists():
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    start = saved["step"]
for step in range(start, 260):
    setattr(memory, NAME, getattr(memory, NAME) + 0.002)
    target = getattr(memory, NAME) if step >= 229 else 1.0
    model.zero_grad()
    (model(rows[step % 7]) - target).square().mean().backward()
    for parameter in model.parameters():
        parameter.data -= 0.01 * parameter.grad
    if step + 1 in (180, 200):
        torch.save({"model": model.state_dict(), "step": step + 1}, path)
"""


class Checked(NamedTuple):
    folder: Path
    script: Path
    text: str
    result: Result


@pytest.fixture(scope="session")
def checked(tmp_path_factory):
    """A job in a repository's subfolder, which loses a variable that has its first effect at step 230."""
    folder = tmp_path_factory.mktemp("repository") / "jobs"
    (folder.parent / ".git").mkdir()
    folder.mkdir()
    (script := folder / "<b>train & 'go'.py").write_text(JOB)
    files = [word for name in ("json", "junit", "sarif", "markdown") for word in (f"--{name}", f"out/{name}")]
    words = [sys.executable, "-m", "samerun", "check", *files, "--", sys.executable, script.name, "{dir}"]
    done = subprocess.run(words, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return Checked(folder, script, done.stdout, read(folder / "out/json"))


@pytest.fixture
def samerun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a file, or some HTML, from disk. A page that asks for any other file, or has an error, fails the test."""
    pages, problems = [], []

    def opened(source, width=1040, **options):
        if isinstance(source, str):
            source, html = tmp_path / f"page-{len(pages)}.html", source
            source.write_text(html)
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options))
        page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(source.as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def markup():
    return MARKUP


@pytest.fixture
def drill():
    def one(family, number, outcome, passed):
        return Drill(family=family, case=f"{family}:{number}", outcome=outcome, passed=passed, what=MARKUP)

    finding = Finding(
        slug="in-place",
        summary=f"{MARKUP} is overwritten in place",
        where="train.py:7",
        fix="write another file, and rename it",
        cases=["kill-in-save:2", "kill-in-save:3"],
        families=["kill-in-save"],
        outcomes=["refused"],
        replay=f"samerun drill --case {MARKUP}",
    )
    return DrillResult(
        verdict="failed",
        command=["python", MARKUP],
        families=[
            Family(name="kill-in-save", status="failed", tried=3, possible=40, coverage=Coverage(3, 0.1, 0.729)),
            Family(name="truncate", status="passed", tried=1, possible=1),
            Family(name="workers", status="skipped", reason="the job has one rank"),
        ],
        findings=[finding],
        drills=[
            one("kill-in-save", 1, "recovered", True),
            one("kill-in-save", 2, "refused", False),
            one("kill-in-save", 3, "refused", False),
            one("truncate", 1, "refused", True),
        ],
        recovery=Recovery(
            seconds=4,
            stages=[Stage("imports", 3, [(0, 3)]), Stage("load", 1, [(3, 4)], 0.5), Stage("warm-up", None)],
            mtbf_seconds=86400,
        ),
    )


@pytest.fixture
def matrix():
    def one(scenario, sampler, outcome, **more):
        return Cell(buffer=MARKUP, scenario=scenario, sampler=sampler, bar="no-loss", outcome=outcome, **more)

    groups = [GroupFate(id=7, state="committed", finished=4, version=2, fate="data lost")]
    return MatrixResult(
        cells=[
            one("idle", "fifo", "pass"),
            one("idle", "windowed", "known-gap", lost=[3], known_gaps=[3]),
            one("in flight", "fifo", "regression", lost=[7], regressions=[7], groups=groups),
            one("in flight", "windowed", "error", error=MARKUP),
        ]
    )


@pytest.fixture
def samples():
    story = [("control", 3, "issued"), ("control", 4, "checkpoint"), ("resume", 5, "resume")]
    fate = SampleFate(id=MARKUP, fault="lost", at_checkpoint="issued", timeline=story)
    return Result(
        verdict="diverged",
        evidence="samples",
        first_divergent_step=5,
        first_difference="the samples",
        reason="The job trains on other samples than it should.",
        checks=[Check("samples-lost", "failed", detail=MARKUP)],
        points=[Point(4, "last.pt", [], 9, "diverged", False)],
        samples=SampleAccount(lost=[MARKUP], repeated=[11, 12], fates=[fate]),
    )


@pytest.fixture
def diff(tmp_path):
    a, b = tmp_path / "<i>a.npz", tmp_path / os.fsdecode(b"b\xff\x1b.npz")
    np.savez(a, **{MARKUP.replace("/", ""): np.ones(3), "turned": np.arange(6).reshape(2, 3)})
    np.savez(b, **{MARKUP.replace("/", ""): np.zeros(3), "turned": np.arange(6).reshape(2, 3).T})
    return diff_checkpoints(a, b)


@pytest.fixture(params=["check", "drill", "matrix", "samples", "diff"])
def record(request):
    """A failure of each kind."""
    if request.param == "check":
        return request.getfixturevalue("checked").result
    return request.getfixturevalue(request.param)


@pytest.fixture
def illegible():
    """The text on a page whose contrast with its background is under WCAG's 4.5."""
    return lambda page: page.evaluate("""() => {
      const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
      const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
      const weights = [0.2126, 0.7152, 0.0722];
      const light = (colour) => weights.reduce((sum, w, i) => sum + w * linear(channels(colour)[i] / 255), 0.05);
      const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
      };
      const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
      return [...document.querySelectorAll("body :not(script, #bars span)")].filter(hasText).filter((element) => {
        const style = getComputedStyle(element);
        const ratio = light(element instanceof SVGElement ? style.fill : style.color) / light(behind(element));
        return Math.max(ratio, 1 / ratio) < 4.5;
      }).map((element) => element.outerHTML);
    }""")
