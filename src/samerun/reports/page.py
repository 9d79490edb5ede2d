"""The report: one HTML page that needs no other file and no network."""

from samerun.reports.digest import digest_of
from samerun.reports.records import Record
from samerun.text import printable


def render_page(record: Record) -> str:
    import jinja2  # Only here: it is slow to import.

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("samerun.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return pages.get_template("page.html").render(digest=digest_of(record))
