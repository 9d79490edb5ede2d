"""Ask a language model for a hypothesis. It is shown no name of the user's, and it decides nothing."""

import http.client
import os
import re
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter
from typing import Annotated, Any, Literal

import msgspec

from samerun.formats.contents import Contents
from samerun.probe.actions import Action, AllowNumpyArrays, RestoreLoader, RestoreState
from samerun.probe.plan import Slot
from samerun.result import Advice, Kind, Result

KEY_VARIABLE = "SAMERUN_ADVISOR_KEY"
MAX_REPLY_BYTES = 1 << 20
MOST_FILES = 16
MOST_RESUMES = 16
LONGEST_REASON = 300
LONGEST_WAIT = 24 * 3600.0

ACTIONS: dict[str, list[Action]] = {
    "restore-rng": [
        RestoreState(Slot((), f"rng.{stream}", f"{stream} RNG"), "forward", steady=False)
        for stream in ("torch", "python", "numpy")
    ],
    "restore-loader": [RestoreLoader()],
    "allow-numpy-arrays": [AllowNumpyArrays()],
    "none": [],
}

# Only these words of a checkpoint's keys are ever sent.
_WORDS = frozenset(
    {"model", "optimizer", "optim", "scheduler", "scaler", "ema", "step", "epoch", "loader", "sampler"}
    | {"rng", "random", "generator", "torch", "python", "numpy"}
)
_STATUSES = {"failed": "failed", "harmless": "differs", "unknown": "unknown"}
# A server may use the schema only to constrain its sampling, so the model is also told of the choices.
_INSTRUCTIONS = f"""\
A PyTorch training job was resumed from its checkpoint and compared, bit for bit, with the uninterrupted run. \
You get the checks that did not pass, what the checkpoint holds, and where the runs part. A check that \
'differs' is often harmless; one that 'failed' is not; 'unknown' could not be judged. Answer in JSON.
kind, the state that was lost: rng.python, rng.numpy or rng.torch (a global generator); rng.generator (a \
private one); data (position or order); parameters; buffers; gradients; optimizer; scheduler; scaler; mode \
(train or eval, requires_grad); counter (a step or epoch number); state (any other variable); resume-crash; \
restart (the checkpoint was ignored).
action, the repair to try: restore-rng (the global generators); restore-loader (the DataLoader's position); \
allow-numpy-arrays (if torch.load refuses them); none.
reason: one sentence, of at most {LONGEST_REASON} characters."""


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    kind: Kind
    action: Literal["restore-rng", "restore-loader", "allow-numpy-arrays", "none"]
    reason: Annotated[str, msgspec.Meta(max_length=LONGEST_REASON)]


def payload(result: Result, checkpoint: list[Contents], model: str) -> bytes:
    """The whole body of the request. It is built from fixed words and numbers, so nothing else can get in."""
    # Each rank has its own checks, and they mostly agree.
    checks = dict.fromkeys(
        (check.name, _STATUSES[check.status], check.step) for check in result.checks if check.status in _STATUSES
    )
    evidence = {
        "checks": [{"name": name, "status": status, "step": step} for name, status, step in checks],
        "checkpoint": [_manifest(contents) for contents in checkpoint[:MOST_FILES]],
        "resumes": [{"step": p.step, "kinds": p.kinds, "verdict": p.verdict} for p in result.points[:MOST_RESUMES]],
        "first_divergent_step": result.first_divergent_step,
        "samples": result.data,
    }
    schema = msgspec.json.schema_components([Answer])[1]["Answer"]
    for field in schema["properties"].values():
        field["type"] = "string"  # msgspec gives an enum no type, and a strict server may want one.
    return msgspec.json.encode(
        {
            "model": model,
            "temperature": 0,
            "max_tokens": LONGEST_REASON + 100,  # An answer that is cut short is not JSON.
            "messages": [
                {"role": "system", "content": _INSTRUCTIONS},
                {"role": "user", "content": msgspec.json.encode(evidence).decode()},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "diagnosis", "strict": True, "schema": schema},
            },
        }
    )


def _manifest(contents: Contents) -> dict[str, Any]:
    words = {word for key in (*contents.tensors, *contents.scalars) for word in re.findall("[a-z]+", key.lower())}
    return {
        "tensors": Counter(tensor.dtype for tensor in contents.tensors.values()),
        "has_optimizer_state": contents.has_optimizer_state,
        "mentions": sorted(words & _WORDS),
    }


def ask(url: str, body: bytes, seconds: float) -> Advice:
    """Whatever the endpoint does, this returns in `seconds` and does not raise."""
    seconds = min(LONGEST_WAIT, seconds)  # Neither a thread nor a socket takes an infinite timeout.
    advice = [Advice("unavailable", reason=f"No answer came in {seconds:g} s.")]
    # A socket's timeout is for each read, and a server can be slow a byte at a time.
    asking = threading.Thread(target=lambda: advice.append(_ask(url, body, seconds)), daemon=True)
    asking.start()
    asking.join(seconds)
    return advice[-1]


def _ask(url: str, body: bytes, seconds: float) -> Advice:
    try:
        reply = _post(url, body, seconds)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return Advice("unavailable", reason=f"The request failed: {_brief(error)}.")
    if len(reply) > MAX_REPLY_BYTES:
        return Advice("rejected", reason=f"The reply is over {MAX_REPLY_BYTES:,} bytes long.")
    try:
        content = msgspec.json.decode(reply)["choices"][0]["message"]["content"]
        answer = msgspec.json.decode(content, type=Answer)
    except (msgspec.DecodeError, UnicodeError, LookupError, TypeError, RecursionError) as error:
        return Advice("rejected", reason=f"The answer is off the schema or the allow-list: {_brief(error)}.")
    return Advice("hypothesis", answer.kind, answer.action, answer.reason)


def _post(url: str, body: bytes, seconds: float) -> bytes:
    request = urllib.request.Request(_address(url), body, {"Content-Type": "application/json"})
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        if not (key.isascii() and key.isprintable()):  # http.client's own error would quote the key.
            raise ValueError(f"{KEY_VARIABLE} holds a character that a header cannot")
        request.add_header("Authorization", f"Bearer {key}")
    with urllib.request.build_opener(_NoRedirects).open(request, timeout=seconds) as response:
        reply: bytes = response.read(MAX_REPLY_BYTES + 1)
        if response.length and len(reply) <= MAX_REPLY_BYTES:
            raise ConnectionError("the connection closed in the middle of the reply")
    return reply


def _address(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ValueError("the URL must begin with http:// or https://")
    if "@" in parts.netloc:  # urllib would take it for part of the host, and quote it in its error.
        raise ValueError(f"a key belongs in {KEY_VARIABLE}, not in the URL")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    return parts._replace(path=path).geturl()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Only the address that the user gave is contacted."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _brief(error: Exception) -> str:
    """The text may be the server's, and of any length."""
    cause = error.reason if type(error) is urllib.error.URLError else error
    return str(cause)[:200].strip().rstrip(".")
