"""What a credential looks like: the store refuses to save one, and no report shows one."""

import itertools
import re
import shlex
from collections.abc import Sequence

# ASCII only, and with bounded repeats before a part that can fail: these are run over megabytes of random bytes.
SHAPES = {
    "Hugging Face token": r"hf_[A-Za-z0-9]{30,}",
    "AWS access key": r"A[KS]IA[0-9A-Z]{16}",
    "GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    "GitLab token": r"glpat-[\w-]{20,}",
    "API key": r"\bsk-[\w-]{32,}|AIza[\w-]{35}|wandb_v1_\w{30,}",
    "Slack token": r"xox[abprs]-[\w-]{10,}",
    "bearer token": r"\beyJ[\w-]{8,500}\.eyJ[\w.-]{8,}|\bBearer [\w.~+/=-]{20,}",
    "private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[\s\S]*",
    "password in a URL": r"://[!-.0-9;-?A-~]{1,100}:[!-.0-?A-~]{1,2000}@",  # printable, but for the separators
    "signed URL": r"[?&](X-Amz-Signature|sig)=[\w%]{20,}",
}
ANY_SHAPE = re.compile("|".join(SHAPES.values()), re.ASCII)
SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|secret|credentials?|authorization|(api|access|secret|private|account|wandb)[_-]?key"
    r"|(^|[./]|(api|access|auth|bearer|session|refresh|hf|hub|github|gh|slack|wandb)[_-]?)token)$",
    re.IGNORECASE,
)
# Not `<HUB_TOKEN>`, `${TOKEN}` or the name of a file that holds it.
SECRET_VALUE = re.compile(r"[^\s<$]\S{7,}(?<!\.json)(?<!\.pem)(?<!\.txt)")
HIDDEN = "<credential>"


def credential_in(key: str, value: object) -> str | None:
    """What kind of credential this value is, if it is one."""
    if not isinstance(value, str):
        return None
    if ANY_SHAPE.search(value):
        return next(kind for kind, shape in SHAPES.items() if re.search(shape, value, re.ASCII))
    return "secret" if SECRET_VALUE.fullmatch(value) and SECRET_NAME.search(key) else None


def redacted(message: str) -> str:
    return ANY_SHAPE.sub(HIDDEN, message)


def redacted_command(text: str, command: Sequence[str]) -> str:
    """Also without what the command gives as the value of an option that is named like a secret."""
    words = " ".join(command).split()
    options = [(name, value) for name, value in itertools.pairwise(words) if not value.startswith("-")]
    for name, value in (*options, *(word.partition("=")[::2] for word in words)):
        if credential_in(name.lstrip("-"), value) == "secret":
            text = text.replace(shlex.quote(value), HIDDEN).replace(value, HIDDEN)
    return redacted(text)


def shown(key: str, value: object) -> str:
    """A scalar as a report gives it."""
    if isinstance(value, str) and (SECRET_NAME.search(key) or ANY_SHAPE.search(value)):
        return HIDDEN
    written = repr(value)
    return written if len(written) <= 60 else written[:57] + "..."
