import concurrent.futures
import os
import types
from pathlib import Path

import msgspec
import numpy as np
import pytest

from samerun.jobs.logs import keep
from samerun.record import to_json
from samerun.reports.folder import REPORT, RESULT, write_report
from samerun.reports.page import render_page
from samerun.reports.records import read


def test_report_renders_the_same_page_again_from_the_json(record, samerun, tmp_path):
    write_report(msgspec.structs.replace(record), tmp_path)
    first = Path(REPORT).read_text()
    Path(REPORT).unlink()
    assert samerun("report").output == f"Report: {REPORT}\n"
    assert Path(REPORT).read_text() == first


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_report_reads_json_as_an_editor_or_powershell_saved_it(encoding, drill, samerun):
    Path("saved.json").write_text(to_json(drill).decode(), encoding, newline="\r\n")
    assert samerun("report", "saved.json").exit_code == 0
    assert Path("saved.json.html").read_text() == render_page(drill)


@pytest.mark.parametrize(
    ("contents", "why"),
    [
        (b"", "truncated"),
        (b"\x80PK", "malformed"),
        (b"[" * 100_000, "Expected `object`"),
        (b'{"kind": "check"}', "verdict"),
        (b'{"kind": "cake"}', "cake"),
        (b'{"kind": "check", "version": 2}', "newer"),
        (b'{"kind": "check", "verdict": "same", "evidence": "bitwise", "checks": [], "points": []}', "no resume"),
    ],
    ids=range(7),
)
def test_report_refuses_what_is_not_a_result(contents, why, samerun):
    Path("bad.json").write_bytes(contents)
    outcome = samerun("report", "bad.json")
    assert outcome.exit_code == 2
    assert "[bad-result]" in outcome.output
    assert why in outcome.output
    assert os.listdir() == ["bad.json"]


def test_report_says_when_there_is_no_result(samerun):
    assert "[no-result]" in samerun("report").output


def test_report_does_not_write_over_the_result_that_it_reads(drill, samerun):
    Path("result.json").write_bytes(to_json(drill))
    assert samerun("report", "result.json", "--sarif", "./result.json").exit_code == 2
    assert read(Path("result.json")) == drill


def finish(folder, record, number):
    for turn in range(4):
        logs = folder.parent / f"logs-{number}-{turn}"
        (logs / "states").mkdir(parents=True)
        (logs / "states/torn.pt").touch()
        assert keep(types.SimpleNamespace(origin=folder, logs=logs))
        record.notes = [f"command {number}"]
        write_report(record, folder)
        assert record.report == REPORT


def test_commands_that_finish_at_once_leave_one_whole_report(drill, tmp_path):
    (folder := tmp_path / "project").mkdir()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: finish(folder, msgspec.structs.replace(drill), number), range(4)))
    assert (folder / REPORT).read_text() == render_page(read(folder / RESULT))
    assert (folder / ".samerun/last/states/torn.pt").exists()
    assert sorted(os.listdir(folder / ".samerun")) == [".gitignore", "last", "lock"]


def test_a_folder_that_cannot_be_written_fails_no_command(samerun):
    np.save("a.npy", np.ones(3))
    Path(".samerun").write_text("mine")  # Permissions would not stop root.
    outcome = samerun("diff", "a.npy", "a.npy")
    assert (outcome.exit_code, "Report" in outcome.output) == (0, False)
    assert Path(".samerun").read_text() == "mine"


def test_a_diff_keeps_the_files_of_a_drill_and_stays_out_of_a_checkpoint(samerun):
    (state := Path(".samerun/last/states/a.npy")).parent.mkdir(parents=True)
    np.save(state, np.ones(3))
    assert samerun("diff", state, state).output.endswith(f"Report: {REPORT}\n")
    assert read(Path(RESULT)).verdict == "same"
    os.chdir(state.parent)
    assert samerun("diff", ".", ".").exit_code == 0
    assert os.listdir() == ["a.npy"]
