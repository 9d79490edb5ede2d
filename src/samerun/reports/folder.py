"""The report that a command leaves in `.samerun/last`."""

import os
import tempfile
from pathlib import Path

from samerun.formats.comparison.differences import Comparison
from samerun.jobs.logs import LAST, own_folder, taking_turns
from samerun.reports.page import render_page
from samerun.reports.records import Record, to_json

RESULT, REPORT = os.path.join(LAST, "result.json"), os.path.join(LAST, "report.html")


def write_report(result: Record, cwd: Path) -> str | None:
    """The page's path from `cwd`, which is also set in the result. None if that folder is not to be written."""
    if isinstance(result, Comparison) and any(cwd.resolve().is_relative_to(Path(p).resolve()) for p in result.paths):
        return None  # It would become part of a checkpoint.
    _point(result, REPORT)
    files = {RESULT: to_json(result), REPORT: render_page(result).encode()}
    try:
        with tempfile.TemporaryDirectory(dir=own_folder(cwd)) as staging, taking_turns(cwd):
            (cwd / LAST).mkdir(exist_ok=True)
            for name, contents in files.items():
                Path(staging, "new").write_bytes(contents)
                os.replace(Path(staging, "new"), cwd / name)
    except OSError:
        return _point(result, None)
    return REPORT


def _point(result: Record, report: str | None) -> str | None:
    if hasattr(result, "report"):
        result.report = report
    return report
