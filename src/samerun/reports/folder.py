"""The report that a command leaves in `.samerun/last`."""

import os
from pathlib import Path

from samerun.files import replace
from samerun.formats.comparison.differences import Comparison
from samerun.jobs.logs import LAST, taking_turns
from samerun.reports.page import render_page
from samerun.reports.records import Reported

RESULT, REPORT = os.path.join(LAST, "result.json"), os.path.join(LAST, "report.html")


def write_report(result: Reported, cwd: Path) -> None:
    """Sets the result's `report` to the page's path from `cwd`, unless that folder is not to be written."""
    if isinstance(result, Comparison) and any(cwd.resolve().is_relative_to(Path(p).resolve()) for p in result.paths):
        return  # It would become part of a checkpoint.
    result.report = REPORT
    files = {RESULT: result.to_json(), REPORT: render_page(result).encode()}
    try:
        with taking_turns(cwd):
            for name, contents in files.items():
                replace(cwd / name, contents)
    except OSError:
        result.report = None
