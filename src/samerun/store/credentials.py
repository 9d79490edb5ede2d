"""Keeps credentials out of checkpoints, which get copied and shared."""

import fnmatch
import re
from collections.abc import Sequence

from samerun.errors import SamerunError

SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|secret|credentials?|authorization|(api|access|secret|private|account)[_-]?key"
    r"|(api|access|auth|bearer|session|refresh|hf|hub|github|gh|slack|wandb)[_-]?token)$",
    re.IGNORECASE,
)
SECRET_VALUE = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|://[^/\s:@]+:[^/\s@]+@|[?&](X-Amz-Signature|sig)=[\w%]{20}"
    r"|\b(A[KS]IA[0-9A-Z]{16}|hf_[A-Za-z0-9]{30}|gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}|glpat-[\w-]{20}"
    r"|sk-[\w-]{32}|xox[abprs]-[\w-]{10}|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.|Bearer [\w.~+/-]{20})"
)
SHORTEST_BARE_TOKEN = 20  # a key called just "token" usually holds a piece of a word


def refuse_credential(text: str, path: str, allowed: Sequence[str]) -> None:
    named = SECRET_NAME.search(path) or (path.lower().endswith("/token") and len(text) >= SHORTEST_BARE_TOKEN)
    suspect = (text and named) or SECRET_VALUE.search(text)
    if suspect and not any(fnmatch.fnmatchcase(path, pattern) for pattern in allowed):
        raise SamerunError(
            "credential",
            f"{path} looks like a credential, so nothing was saved.",
            f"Leave it out, or pass allow_secrets=[{path!r}] to the store.",
        )
