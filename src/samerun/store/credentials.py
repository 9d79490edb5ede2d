"""Keeps credentials out of checkpoints, which get copied and shared."""

import fnmatch
from collections.abc import Sequence

from samerun.credentials import ANY_SHAPE, SECRET_NAME
from samerun.errors import SamerunError

SHORTEST_BARE_TOKEN = 20  # a key called just "token" usually holds a piece of a word


def refuse_credential(text: str, path: str, allowed: Sequence[str]) -> None:
    shortest = SHORTEST_BARE_TOKEN if f"/{path}".lower().endswith(("/token", ".token")) else 1
    suspect = (len(text) >= shortest and SECRET_NAME.search(path)) or ANY_SHAPE.search(text)
    if suspect and not any(fnmatch.fnmatchcase(path, pattern) for pattern in allowed):
        raise SamerunError(
            "credential",
            f"{path} looks like a credential, so nothing was saved.",
            f"Leave it out, or pass allow_secrets=[{path!r}] to the store.",
        )
