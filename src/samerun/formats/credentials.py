"""Find credentials in a checkpoint, and keep them out of every report."""

import re

SHAPES = {
    "Hugging Face token": r"hf_[A-Za-z0-9]{30,}",
    "AWS access key": r"A[KS]IA[0-9A-Z]{16}",
    "GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    "API key": r"\bsk-[\w-]{20,}|AIza[\w-]{35}|wandb_v1_\w{30,}",
    "Slack token": r"xox[abprs]-[\w-]{10,}",
    "private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\s\S]*",
    "password in a URL": r"://[^\s/:@]{1,100}:[^\s/@]{1,200}@",
}
PATTERNS = {kind: re.compile(shape) for kind, shape in SHAPES.items()}
ANY_SHAPE = re.compile("|".join(SHAPES.values()))
SECRET_NAME = re.compile(
    r"(api_?key|secret(_?access)?(_?key)?|passw(or)?d|(wandb|private|access)_key"
    r"|(^|\.|(hub|hf|auth|access|api|session|bearer|github)_)token)$",
    re.IGNORECASE,
)
SECRET_VALUE = re.compile(r"[^\s<$][^\s]{7,}")  # not `<HUB_TOKEN>` or `${TOKEN}`
HIDDEN = "<credential>"


def credential_in(key: str, value: object) -> str | None:
    """What kind of credential this value is, if it is one."""
    if not isinstance(value, str):
        return None
    if ANY_SHAPE.search(value):
        return next(kind for kind, pattern in PATTERNS.items() if pattern.search(value))
    return "secret" if SECRET_VALUE.fullmatch(value) and SECRET_NAME.search(key) else None


def redacted(message: str) -> str:
    return ANY_SHAPE.sub(HIDDEN, message)


def shown(key: str, value: object) -> str:
    """A scalar as a report gives it."""
    if isinstance(value, str) and (SECRET_NAME.search(key) or credential_in(key, value)):
        return HIDDEN
    written = repr(value)
    return written if len(written) <= 60 else written[:57] + "..."
