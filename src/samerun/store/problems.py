"""How the store reports trouble."""

import logging

from samerun.errors import SamerunError
from samerun.text import printable


class Damaged(SamerunError):
    """The stored bytes are not those that were saved. This alone makes a restore fall back."""

    def __init__(self, slug: str = "damaged", problem: str = "", advice: str = "") -> None:
        super().__init__(slug, problem, advice)


def warn(slug: str, problem: str) -> None:
    # A log record, not a Python warning: training scripts often silence those wholesale.
    logging.getLogger("samerun.store").warning("%s [%s]", printable(problem), slug)
