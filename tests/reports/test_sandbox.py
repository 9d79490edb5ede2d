import base64
import hashlib
import math
import re

import msgspec
import pytest
from playwright.sync_api import expect

from samerun.certificates.envelope import Envelope
from samerun.certificates.keys import Key
from samerun.result import Repair
from samerun.sandbox.page import render_sandbox
from samerun.sandbox.runs import Runs

SOUND_JOB = """
import os, sys, torch
model, path, start = torch.nn.Linear(1, 1), sys.argv[1] + "/last.pt", 0
if os.path.exists(path):
    start = 2
    model.load_state_dict(torch.load(path))
for step in range(start, 4):
    model.zero_grad()
    model(torch.ones(1)).sum().backward()
    model.weight.data -= model.weight.grad
    if step == 1:
        torch.save(model.state_dict(), path)
"""


@pytest.fixture
def runs(checked, markup):
    """The instruments need no framework, so they are tested around the runs of a cheaper job."""
    result = msgspec.structs.replace(checked.result, repair=Repair(False, [], markup))
    names = {markup: markup}
    return Runs(huggingface=result, lightning=result, stored=result, savings=markup, scripts=names, versions=names)


@pytest.fixture
def page(runs, visit):
    return visit(render_sandbox(runs, None))


def download(page, name):
    return base64.b64decode(page.get_attribute(f"[download='{name}']", "href").partition(",")[2])


def figures(page):
    return page.inner_text("#expected"), page.inner_text("#none")


def test_one_command_builds_the_whole_story_from_real_runs(project, visit):
    key = Key.generate()
    key.write(project.folder / "key", project.folder / "key.pub")
    outcome = project.run("samerun", "sandbox", "--key", "key")
    assert outcome.status == 0, outcome.text
    page = visit(project.folder / ".samerun/sandbox.html")

    for framework in ("#huggingface", "#lightning"):
        left, right = page.locator(f"{framework} article").all()
        assert left.locator(".tag").all_inner_texts()[:3:2] == ["loads", "the same run"]
        assert right.locator(".tag").all_inner_texts()[:3:2] == ["loads", "another run"]
        assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert "curriculum.blanks is never saved" in page.inner_text("#diagnosis")
    assert re.search("Repair verified.*SIGKILL in step 17", page.inner_text("#repair"), re.DOTALL)
    assert float(re.search(r"same .*?([\d.]+)% fewer bytes", page.inner_text("#storage"), re.DOTALL)[1]) > 90

    evidence = download(page, "evidence.json")
    assert msgspec.json.decode(download(page, "envelope.json"), type=Envelope).signer([key])
    recorded = msgspec.json.decode(evidence, type=Runs)
    assert (recorded.huggingface.framework, recorded.lightning.framework) == ("Hugging Face Trainer", "Lightning")
    assert project.temporary.name.encode() not in evidence
    assert recorded.huggingface.repair.file == ".samerun/repair.json"
    page.click("#recompute")
    expect(page.locator("#judgement")).to_contain_text("Accepted")
    assert project.leftovers() == []


def test_no_page_is_built_from_runs_that_do_not_bear_out_its_text(samerun, tmp_path, monkeypatch):
    (jobs := tmp_path / "jobs").mkdir()
    (jobs / "huggingface_job.py").write_text(SOUND_JOB)
    monkeypatch.setattr("samerun.sandbox.runs.JOBS", jobs)
    outcome = samerun("sandbox", "page.html")
    assert (outcome.exit_code, "[sandbox-unproved]" in outcome.output) == (2, True)
    assert not (tmp_path / "page.html").exists()


def test_the_browser_recomputes_the_digest_and_catches_both_kinds_of_tampering(page):
    digest = hashlib.sha256(download(page, "evidence.json")).hexdigest()

    def press(button, checksum, signature, judgement):
        page.get_by_role("button", name=button).click()
        expect(page.locator("#judgement")).to_contain_text(judgement)
        assert (page.inner_text("#checksum"), page.inner_text("#signature")) == (checksum, signature)
        return page.inner_text("#recorded") == digest, page.inner_text("#computed") == digest

    assert page.inner_text("#computed") == "not yet"
    assert press("Recompute", "matches", "valid", "Accepted") == (True, True)
    assert press("Corrupt a byte", "does not match", "valid", "the checksum catches it") == (True, False)
    assert press("Replace", "matches", "invalid", "Only the signature") == (False, False)
    forged = download(page, "evidence.json").replace(b"diverged", b"same", 1)
    assert page.inner_text("#computed") == hashlib.sha256(forged).hexdigest()
    assert press("Restore", "matches", "valid", "Accepted") == (True, True)


def test_a_page_with_another_key_is_rejected(runs, visit):
    keys = Key.generate(), Key.generate()
    page = visit(render_sandbox(runs, keys[0]).replace(*(base64.b64encode(key.public_bytes).decode() for key in keys)))
    page.click("#recompute")
    expect(page.locator("#signature")).to_have_text("invalid")
    expect(page.locator("#judgement")).to_contain_text("Rejected")


def test_the_coverage_instrument_steps_plays_and_resets(page):
    assert figures(page) == ("2", "0.1216")
    for _ in range(10):
        page.click("#step")
    assert (page.input_value("#n"), *figures(page)) == ("30", "3", "0.0424")

    page.clock.install()
    page.clock.pause_at(2**33)
    page.click("#play")
    page.clock.run_for(1000)
    page.get_by_role("button", name="Pause").click()
    page.clock.run_for(1000)
    assert page.input_value("#n") == "34"
    page.focus("#reset")
    page.keyboard.press("Enter")
    assert (page.input_value("#n"), *figures(page)) == ("20", "2", "0.1216")
    assert re.search("injects no fault.*Correlated faults", page.inner_text("#coverage"))


@pytest.mark.parametrize(("p", "n"), [(0.1, 20), (0.37, 200), (0, 5), (1, 5), (0.5, 0)])
def test_the_bars_are_the_exact_binomial_distribution(p, n, page):
    page.fill("#p", str(p))
    page.fill("#n", str(n))
    titles = page.locator("#bars div").evaluate_all("(bars) => bars.map((bar) => bar.title)")
    shown = [float(title.split()[1]) for title in titles]
    exact = [math.comb(n, hits) * p**hits * (1 - p) ** (n - hits) for hits in range(len(shown))]
    assert shown == pytest.approx(exact, abs=5e-5)
    assert sum(exact) > 0.999


def test_the_instrument_refuses_what_is_no_chance_or_count(page):
    for field, text in (("#p", "1.5"), ("#p", ""), ("#n", "2.5"), ("#n", "-1"), ("#n", "1000000000")):
        page.click("#reset")
        assert not page.is_visible("#refusal")
        page.fill(field, text)
        page.click("#step")
        assert page.is_visible("#refusal")
        assert not page.is_visible("#none")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_markup_stays_text_and_the_page_is_legible_on_a_phone(scheme, runs, markup, visit, illegible):
    page = visit(render_sandbox(runs, None), width=360, color_scheme=scheme)
    page.click("#scripts summary")
    assert page.inner_text("#scripts pre") == markup
    assert (page.locator("img, u").count(), page.locator("script").count()) == (0, 2)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert illegible(page) == []
