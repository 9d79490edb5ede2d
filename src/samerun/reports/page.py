"""The report: one HTML page that needs no other file, no script and no network."""

import functools
from typing import TYPE_CHECKING, Any

from samerun.gate.catalogue import CHECKS
from samerun.reports import drills, terminal
from samerun.reports.chart import Axis, Chart
from samerun.reports.digest import VERBATIM, digest_of, some
from samerun.reports.records import Reported
from samerun.text import counted, printable, size

if TYPE_CHECKING:
    import jinja2

LONGEST_TEXT = 2000


def render_page(record: Reported) -> str:
    return render(f"{record.kind}.html", result=record, digest=digest_of(record))


def render(template: str, package: str = "samerun.reports", **values: Any) -> str:
    lines = _templates(package).get_template(template).render(values).split("\n")
    return "\n".join(line if line.isprintable() else printable(line) for line in lines) + "\n"


@functools.cache
def _templates(package: str) -> "jinja2.Environment":
    import jinja2  # Only here: it is slow to import.

    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "samerun.reports")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_cut,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals |= {"Axis": Axis, "Chart": Chart, "CHECKS": CHECKS, "VERBATIM": VERBATIM, "digest_of": digest_of}
    pages.filters |= {
        "counted": counted,
        "some": some,
        "size": size,
        "action": terminal.action_taken,
        "number": _number,
    }
    pages.filters["duration"] = drills.duration
    return pages


def _cut(value: object) -> object:
    return f"{value[:LONGEST_TEXT]}…" if type(value) is str and len(value) > LONGEST_TEXT else value


def _number(value: float, digits: int = 6) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.{digits}g}"
