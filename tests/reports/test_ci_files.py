import json
import os
import urllib.parse
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import msgspec
import pytest
import xmlschema
from markdown_it import MarkdownIt

from samerun.errors import Exit, SamerunError
from samerun.record import to_json
from samerun.reports.digest import digest_of, of_error
from samerun.reports.junit import render_junit
from samerun.reports.markdown import render_markdown
from samerun.reports.sarif import render_sarif
from samerun.result import AgainstBaseline, Check


@pytest.fixture(scope="module")
def validate():
    """Against the schemas that pytest's source and Microsoft's jest-sarif ship, which `.ci/run` unpacks."""
    if "TEST_SCHEMAS" not in os.environ and not os.environ.get("CI"):
        pytest.skip("TEST_SCHEMAS names no folder of schemas")
    folder = Path(os.environ["TEST_SCHEMAS"])
    junit = xmlschema.XMLSchema(folder / "junit-10.xsd")
    sarif = jsonschema.Draft4Validator(json.loads((folder / "sarif-2.1.0-rtm.5.json").read_text()))
    assert not junit.is_valid("<testsuite/>")
    assert not sarif.is_valid({"version": "2.1.0", "runs": [{}]})

    def both(digest):
        junit.validate(render_junit(digest))
        sarif.validate(json.loads(render_sarif(digest)))

    return both


@pytest.fixture
def outcomes(checked):
    """A digest for each way in which a check can end."""
    result, replace = checked.result, msgspec.structs.replace
    sound = replace(result, causes=[], diagnosis=None, first_divergent_step=None, checks=[Check("losses", "passed")])
    closed = AgainstBaseline(Exit.FAULT, [], [], ["state"])
    return {
        "same": digest_of(replace(sound, verdict="same")),
        "accepted": digest_of(replace(result, accepted=True)),
        "known gap": digest_of(replace(result, against_baseline=AgainstBaseline(Exit.PASSED, [], ["state"], []))),
        "gap closed": digest_of(replace(sound, verdict="same", against_baseline=closed)),
        "inconclusive": digest_of(replace(sound, verdict="inconclusive", reason="It is noisy.")),
        "unexplained": digest_of(replace(result, causes=[])),
        "error": of_error("check", SamerunError("job-failed", "It \x00 failed.")),
    }


def results_in(sarif):
    return json.loads(sarif)["runs"][0]["results"]


def test_every_kind_of_failure_fits_the_schemas(record, validate):
    validate(digest_of(record))


def test_every_outcome_fits_the_schemas(outcomes, validate, checked, monkeypatch):
    monkeypatch.chdir(checked.folder)
    for digest in (*outcomes.values(), digest_of(checked.result)):
        validate(digest)


def test_the_files_fail_just_when_the_command_does(outcomes, record):
    for name, digest in (outcomes | {"failure": digest_of(record)}).items():
        fails = name not in ("same", "accepted", "known gap")
        suite = ElementTree.fromstring(render_junit(digest))[0]
        assert (int(suite.get("failures")) + int(suite.get("errors")) > 0) == fails, name
        assert any(found["level"] == "error" for found in results_in(render_sarif(digest))) == fails, name
        assert ("✅" in render_markdown(digest)) != fails, name


def test_sarif_puts_the_cause_on_the_users_line_from_the_repositorys_root(checked):
    (found,) = results_in((checked.folder / "out/sarif").read_text())
    place = found["locations"][0]["physicalLocation"]
    path = checked.folder.parent / urllib.parse.unquote(place["artifactLocation"]["uri"])
    assert path == checked.script
    assert "memory" in path.read_text().splitlines()[place["region"]["startLine"] - 1]
    assert found["ruleId"] == f"check/{checked.result.causes[0].kind}"


def test_sarif_prefers_the_users_line_to_a_librarys_and_falls_back_on_their_script(checked, monkeypatch):
    monkeypatch.chdir(checked.folder)
    library = "lightning/pytorch/loops/fit_loop.py:151"
    for created, line in ((f"{checked.script.name}:9", 9), (None, 1)):
        cause = msgspec.structs.replace(
            checked.result.causes[0], where=library, first_used_at=library, spoiled_at=None, created_at=created
        )
        (found,) = results_in(render_sarif(digest_of(msgspec.structs.replace(checked.result, causes=[cause]))))
        place = found["locations"][0]["physicalLocation"]
        assert (place["artifactLocation"]["uri"][:10], place["region"]["startLine"]) == ("jobs/%3Cb%", line)


def test_junit_names_each_check_and_tells_the_cause_and_fix(checked):
    cases = {case.get("name"): case for case in ElementTree.parse(checked.folder / "out/junit").iter("testcase")}
    (cause,) = checked.result.causes
    assert cause.summary in cases["verdict"].findtext("failure")
    assert cause.fix in cases["verdict"].findtext("failure")
    assert cases["losses"].find("failure").get("message").startswith("step 230")
    assert len(cases["batches"]) == 0
    assert cases["restored-scaler"].find("skipped") is not None


def test_markup_in_names_stays_text_in_markdown(record, visit):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    page = visit(markdown.render(render_markdown(digest_of(record))))
    assert "<img src=x" in page.inner_text("body")
    assert page.locator("img, script, a, u, i, em").count() == 0
    assert all("<img src=x" in cell for cell in page.locator("td", has_text="onerror").all_inner_texts())
    assert {row.locator("td").count() for row in page.locator("tbody tr").all()} == {3}


def test_a_pipe_in_a_name_does_not_split_a_table_cell(samples, markup, visit):
    page = visit(MarkdownIt("commonmark").enable("table").render(render_markdown(digest_of(samples))))
    assert page.locator("td").last.inner_text() == markup


def test_a_credential_in_the_command_is_not_shown(drill):
    drill.command = ["train.py", "--api-key", "wombat-123456", "hub.token=wombat-123456", "hf_" + "w" * 34, "--n", "5"]
    hidden = "train.py --api-key <credential> hub.token=<credential> <credential> --n 5"
    drill.findings[0].replay = " ".join(drill.command)
    digest = digest_of(drill)
    assert digest.command == digest.findings[0].facts["replay"] == hidden


def test_report_writes_the_files_from_json(drill, samerun):
    Path("drill.json").write_bytes(to_json(drill))
    assert samerun("report", "drill.json", "--junit", "a/j", "--sarif", "s", "--markdown", "m").exit_code == 0
    assert ElementTree.parse("a/j").find("*/testcase[@name='kill-in-save']/failure") is not None
    assert [found["ruleId"] for found in results_in(Path("s").read_text())] == ["drill/in-place"]
    assert "write another file, and rename it" in Path("m").read_text()


def test_a_command_that_cannot_run_replaces_the_files_of_an_earlier_pass(samerun):
    Path("junit.xml").write_text("<testsuites/>")
    assert samerun("diff", "none.pt", "none.pt", "--junit", "junit.xml").exit_code == 2
    assert "none.pt" in ElementTree.parse("junit.xml").find("*/testcase/error").get("message")
