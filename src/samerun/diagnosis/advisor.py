"""Ask a language model for a hypothesis. It is shown no name of the user's, and it decides nothing."""

import http.client
import os
import re
import threading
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
_WORDS = frozenset("model optimizer scheduler scaler rng random numpy step epoch ema loader sampler".split())
_INSTRUCTIONS = (
    "A PyTorch training job was resumed from its checkpoint and compared, bit for bit, with the uninterrupted "
    "run. You get the checks that did not pass, what the checkpoint holds, and where the runs part. A check "
    "that 'differs' is often harmless; one that 'failed' is not. Name the kind of state that was lost, choose "
    "a repair or 'none', and give a short reason. Answer in JSON."
)


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    kind: Kind
    action: Literal["restore-rng", "restore-loader", "allow-numpy-arrays", "none"]
    reason: Annotated[str, msgspec.Meta(max_length=300)]


def payload(result: Result, checkpoint: list[Contents], model: str) -> bytes:
    """The whole body of the request. It is built from fixed words and numbers, so nothing else can get in."""
    evidence = {
        "checks": [
            {
                "name": check.name,
                "status": "failed" if check.status == "failed" else "differs",
                "step": check.step,
            }
            for check in result.checks
            if check.status not in ("passed", "skipped")
        ],
        "checkpoint": [_manifest(contents) for contents in checkpoint[:MOST_FILES]],
        "resumes": [
            {"step": p.step, "kinds": p.kinds, "verdict": p.verdict} for p in result.points[:MOST_FILES]
        ],
        "first_divergent_step": result.first_divergent_step,
        "samples": result.data,
    }
    schema = msgspec.json.schema_components([Answer])[1]["Answer"]
    return msgspec.json.encode(
        {
            "model": model,
            "temperature": 0,
            "max_tokens": 200,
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
    words = {
        word for key in (*contents.tensors, *contents.scalars) for word in re.findall("[a-z]+", key.lower())
    }
    return {
        "tensors": Counter(tensor.dtype for tensor in contents.tensors.values()),
        "has_optimizer_state": contents.has_optimizer_state,
        "mentions": sorted(words & _WORDS),
    }


def ask(url: str, body: bytes, seconds: float) -> Advice:
    advice = [Advice("unavailable", reason=f"No answer came in {seconds:g} s.")]
    # A socket's timeout is for each read, and a server can be slow a byte at a time.
    asking = threading.Thread(target=lambda: advice.append(_post(url, body, seconds)), daemon=True)
    asking.start()
    asking.join(seconds)
    return advice[-1]


def _post(url: str, body: bytes, seconds: float) -> Advice:
    try:
        address = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
        if key := os.environ.get(KEY_VARIABLE):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(request, timeout=seconds) as response:
            reply = response.read(MAX_REPLY_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return Advice("unavailable", reason=f"The request failed: {error}.")
    try:
        content = msgspec.json.decode(reply)["choices"][0]["message"]["content"]
        answer = msgspec.json.decode(content, type=Answer)
    except (msgspec.DecodeError, LookupError, TypeError, RecursionError) as error:
        return Advice(
            "rejected", reason=f"The answer is off the schema or the allow-list: {str(error)[:200]}."
        )
    return Advice("hypothesis", answer.kind, answer.action, answer.reason)
