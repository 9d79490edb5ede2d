"""The advisor, against a real language model and against endpoints that misbehave. All are on loopback."""

import contextlib
import http.server
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import typing
import urllib.request
from pathlib import Path

import pytest

from samerun.diagnosis import advisor
from samerun.formats.contents import Contents, TensorPrint
from samerun.result import Advice, Check, Kind, Point, Result

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GGUF = Path.home() / ".cache/samerun-tests/SmolLM2-135M-Instruct-q8_0.gguf"
PATIENCE = 600
"""Seconds. It only keeps a broken test from hanging."""
GOOD = {"kind": "rng.torch", "action": "restore-rng", "reason": "The generator differs after the load."}

# Dropout draws from torch's generator, which is not saved.
SCRIPT = """
import argparse, pathlib, torch

parser = argparse.ArgumentParser()
parser.add_argument("--axolotl", type=pathlib.Path)
parser.add_argument("--pangolin")
arguments = parser.parse_args()


class Narwhal(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.wombat = torch.nn.Linear(8, 1)

    def forward(self, batch):
        return self.wombat(torch.nn.functional.dropout(batch))


torch.manual_seed(0)
capybara = Narwhal()
tapir = torch.optim.SGD(capybara.parameters(), lr=0.1, momentum=0.9)
path, first = arguments.axolotl / "ocelot.pt", 0
if path.exists():
    saved = torch.load(path)
    capybara.load_state_dict(saved["model_gibbon"])
    tapir.load_state_dict(saved["marmoset"])
    first = saved["dugong"]
for step in range(first, 8):
    tapir.zero_grad()
    capybara(torch.ones(4, 8)).square().mean().backward()
    tapir.step()
    if step in (2, 5):
        state = {"model_gibbon": capybara.state_dict(), "marmoset": tapir.state_dict(), "dugong": step + 1}
        torch.save(state | {"echidna": arguments.pangolin}, path)
"""
FOLDER, FILE, ARGUMENTS = "quokka", "okapi.py", ["--axolotl", "{dir}", "--pangolin", "kinkajou"]
SECRETS = [
    *("quokka", "okapi", "ocelot"),  # the folder and the files
    *("axolotl", "pangolin", "kinkajou"),  # the command line
    *("narwhal", "wombat", "capybara", "tapir"),  # the source
    *("gibbon", "marmoset", "dugong", "echidna"),  # the checkpoint's keys
]


def convert(source, target):
    """Write a Llama model as GGUF. conda-forge's llama.cpp comes without its converter."""
    import gguf
    import safetensors.torch

    config, tokenizer, chat = (
        json.loads((source / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if t in special else "NORMAL"] for t in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, tensor in sorted(safetensors.torch.load_file(source / "model.safetensors").items()):
        array = tensor.float().numpy()
        if count := heads.get(key.split(".")[-2]):
            # Rotary embedding pairs a head's two halves in transformers, and neighbours in llama.cpp.
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if array.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(key, [".weight"]), gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_file():
    if not GGUF.exists():
        from huggingface_hub import snapshot_download

        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        GGUF.parent.mkdir(parents=True, exist_ok=True)
        unfinished = GGUF.with_suffix(f".{os.getpid()}")
        convert(Path(snapshot_download(MODEL, allow_patterns=files)), unfinished)
        unfinished.replace(GGUF)
    return GGUF


@pytest.fixture(autouse=True)
def _no_key_or_proxy(monkeypatch):
    monkeypatch.delenv(advisor.KEY_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])))


@pytest.fixture
def llama(tmp_path):
    """The URL of a llama-server that is ready."""
    if not shutil.which("llama-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("llama-server is not on PATH")
    # With port 0 it picks a free port itself, so no other test can take that first.
    words = ["llama-server", "-m", model_file(), "--host", "127.0.0.1", "--port", "0"]
    words += ["--threads", "1", "--parallel", "1", "--ctx-size", "4096", "--no-warmup"]
    log, deadline = tmp_path / "llama.log", time.monotonic() + PATIENCE
    with log.open("wb") as output, subprocess.Popen(words, stdout=output, stderr=output) as server:
        try:
            while not (url := ready(log.read_text(errors="replace"))):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def ready(log):
    found = re.search(r"listening on (http://127\.0\.0\.1:\d+)\s", log)
    with contextlib.suppress(OSError):
        if found:
            urllib.request.urlopen(f"{found[1]}/health", timeout=PATIENCE).close()
            return f"{found[1]}/v1"
    return None


class Endpoint(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        with contextlib.suppress(ConnectionError):  # The client is free to stop listening.
            self.server.behave(self)

    do_GET = do_POST

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Starts an endpoint that hands each request to a function."""
    with contextlib.ExitStack() as stack:

        def start(behave):
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Endpoint))
            server.behave, server.requests, server.over = behave, [], threading.Event()
            server.url = f"http://127.0.0.1:{server.server_port}/v1"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            stack.callback(server.over.set)
            return server

        yield start


def completion(answer):
    content = json.dumps(answer) if isinstance(answer, dict | list) else answer
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": content}}]}).encode()


def answering(answer):
    return lambda request: request.reply(completion(answer))


def ask(url, seconds=PATIENCE):
    return advisor.ask(url, b"{}", seconds)


def check(tmp_path, *options):
    """Run `samerun check` on the faulty script, which must diverge whatever an advisor says."""
    folder, report = tmp_path / FOLDER, tmp_path / "result.json"
    folder.mkdir()
    (folder / FILE).write_text(SCRIPT)
    words = [sys.executable, "-m", "samerun", "check", "--no-diagnose", "--json", report, *options]
    words += ["--advisor-timeout", str(PATIENCE), "--", sys.executable, FILE, *ARGUMENTS]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 1, done.stdout + done.stderr
    result = json.loads(report.read_bytes())
    assert result["verdict"] == "diverged"
    assert not any(cause["confirmed"] for cause in result["causes"])
    return result, done.stdout


def evidence_in(body):
    return json.loads(json.loads(body)["messages"][-1]["content"])


def test_a_real_model_is_asked_blind_and_decides_nothing(llama, serve, tmp_path):
    def relay(request):
        onward = urllib.request.Request(
            llama.removesuffix("/v1") + request.path, request.body, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(onward, timeout=PATIENCE) as response:
            request.reply(response.read())

    tap, saved = serve(relay), tmp_path / "payload.json"
    result, shown = check(tmp_path, "--advisor", tap.url, "--advisor-payload", saved)

    (request,) = tap.requests
    assert request.body == saved.read_bytes()
    sent = f"{request.requestline} {request.headers} {request.body.decode()}".lower()
    assert all(secret in f"{SCRIPT} {FOLDER} {FILE} {ARGUMENTS}".lower() for secret in SECRETS)
    assert [secret for secret in (*SECRETS, tmp_path.name, sys.executable) if secret.lower() in sent] == []
    evidence = evidence_in(request.body)
    assert evidence["first_divergent_step"] == result["first_divergent_step"] == 4
    assert "restored-rng-torch" in {entry["name"] for entry in evidence["checks"]}
    assert evidence["checkpoint"] == [{"tensors": {"float32": 4}, "has_optimizer_state": True, "mentions": ["model"]}]

    # So small a model is mostly wrong, but the server holds it to the schema.
    advice = result["advice"]
    assert advice["status"] == "hypothesis", advice
    assert advice["kind"] in typing.get_args(Kind) and advice["action"] in advisor.ACTIONS
    assert f"hypothesis: {advice['kind']}, {advice['action']}" in shown
    assert result["repair"] is None


@pytest.mark.parametrize(("action", "works"), [("restore-rng", True), ("allow-numpy-arrays", False)])
def test_only_the_second_check_verifies_advice(action, works, serve, tmp_path):
    endpoint = serve(answering(GOOD | {"action": action}))
    result, shown = check(tmp_path, "--repair", "--advisor", endpoint.url)

    status, repair = "verified" if works else "hypothesis", result["repair"]
    assert result["advice"] == GOOD | {"action": action, "status": status}
    assert f"{status}: rng.torch, {action}" in shown
    assert repair["verified"] is works
    assert len(endpoint.requests) == 1
    if works:
        assert [done["slot"]["part"] for done in repair["actions"]] == ["rng.torch", "rng.python", "rng.numpy"]
    else:
        assert "the second check did not pass" in repair["reason"]


def test_no_free_text_of_a_result_or_checkpoint_is_sent():
    result = Result(
        verdict="diverged",
        evidence="bitwise",
        first_difference="wombat",
        reason="wombat",
        checks=[
            *(Check("losses", "failed", rank, 4, "wombat") for rank in range(8)),
            Check("restored-rng-numpy", "harmless", step=3, detail="wombat"),
            Check("live-state", "unknown", step=9, detail="wombat"),
            Check("batches", "passed", detail="wombat"),
        ],
        points=[Point(3, "wombat.pt", ["mid-epoch"], 4, "diverged", True)],
        without_effect=["wombat"],
        notes=["wombat"],
        logs="wombat",
    )
    held = Contents({"wombat.ema": TensorPrint("float16", (7919,), 104729)}, {"wombat_step": "wombat"}, False)
    body = advisor.payload(result, [held], "default")

    assert not re.search(b"wombat|7919|104729", body)
    assert evidence_in(body)["checks"] == [
        {"name": "losses", "status": "failed", "step": 4},
        {"name": "restored-rng-numpy", "status": "differs", "step": 3},
        {"name": "live-state", "status": "unknown", "step": 9},
    ]
    assert evidence_in(body)["checkpoint"][0]["mentions"] == ["ema", "step"]


def test_the_model_is_offered_every_kind_and_just_the_allowed_actions():
    result = Result(verdict="diverged", evidence="bitwise", checks=[], points=[])
    request = json.loads(advisor.payload(result, [], "default"))
    fields = request["response_format"]["json_schema"]["schema"]["properties"]
    assert set(fields["action"]["enum"]) == set(advisor.ACTIONS)
    assert set(fields["kind"]["enum"]) == set(typing.get_args(Kind))
    for choice in (*fields["kind"]["enum"], *fields["action"]["enum"]):
        assert choice in request["messages"][0]["content"]


@pytest.mark.parametrize(
    ("ending", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/", "/v1/chat/completions"),
        ("/chat/completions", "/v1/chat/completions"),
        ("?api-version=1", "/v1/chat/completions?api-version=1"),
    ],
)
def test_a_valid_answer_is_a_hypothesis(ending, path, serve):
    endpoint = serve(answering(GOOD))
    assert ask(endpoint.url + ending) == Advice("hypothesis", **GOOD)
    assert [(request.path, request.headers["Authorization"]) for request in endpoint.requests] == [(path, None)]


def test_the_timeout_may_be_infinite(serve):
    assert ask(serve(answering(GOOD)).url, float("inf")).status == "hypothesis"


REJECTED = {
    "action off the allow-list": completion(GOOD | {"action": "retrain-from-scratch"}),
    "action that only a proof may propose": completion(GOOD | {"action": "shift-counter"}),
    "unknown kind": completion(GOOD | {"kind": "cosmic-rays"}),
    "its own status": completion(GOOD | {"status": "verified"}),
    "missing field": completion({"kind": "data", "reason": ""}),
    "wrong type": completion(GOOD | {"action": ["restore-rng"]}),
    "long reason": completion(GOOD | {"reason": "x" * (advisor.LONGEST_REASON + 1)}),
    "list": completion([GOOD]),
    "prose": completion("It is probably the generator."),
    "unfinished": completion(json.dumps(GOOD)[:-5]),
    "refusal": completion(None),
    "no choices": b'{"choices": []}',
    "web page": b"<html></html>",
    "empty": b"",
    "not UTF-8": completion(GOOD).replace(b"generator", b"\xff"),
    "deeply nested": b"[" * 100_000,
    "huge": completion(GOOD) + b" " * advisor.MAX_REPLY_BYTES,
}


@pytest.mark.parametrize("name", REJECTED)
def test_an_answer_off_the_schema_or_the_allow_list_is_rejected(name, serve):
    advice = ask(serve(lambda request: request.reply(REJECTED[name])).url)
    assert (advice.status, advice.kind, advice.action) == ("rejected", None, None)
    assert advice.reason


def test_a_dead_endpoint_is_unavailable():
    with socket.socket() as unheard:  # Bound, so that the port is nobody else's, but not listening.
        unheard.bind(("127.0.0.1", 0))
        advice = ask(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
    assert advice.status == "unavailable"


@pytest.mark.parametrize("status", [401, 429, 500])
def test_an_http_error_is_unavailable_and_not_retried(status, serve):
    endpoint = serve(lambda request: request.reply(completion(GOOD), status, **{"Retry-After": 0}))
    advice = ask(endpoint.url)
    assert advice.status == "unavailable" and str(status) in advice.reason
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize(
    "start",
    [b"HTTP/1.0 200 OK\r\nServer: ", b"HTTP/1.0 200 OK\r\n\r\n" + completion(GOOD)],
    ids=["in the headers", "in the body"],
)
def test_a_dripping_endpoint_is_unavailable(start, serve):
    def drip(request):
        """Often enough that no single read times out, and until the test is over."""
        request.wfile.write(start)
        while not request.server.over.wait(0.02):
            request.wfile.write(b" ")

    assert ask(serve(drip).url, 0.3).status == "unavailable"


@pytest.mark.parametrize("sent", [b"", b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n{", b"hello\r\n"])
def test_an_endpoint_that_breaks_off_is_unavailable(sent, serve):
    assert ask(serve(lambda request: request.wfile.write(sent)).url).status == "unavailable"


def test_a_redirect_is_not_followed(serve):
    elsewhere = serve(answering(GOOD))
    advice = ask(serve(lambda request: request.reply(b"", 302, Location=elsewhere.url)).url)
    assert advice.status == "unavailable" and "302" in advice.reason
    assert elsewhere.requests == []


def test_only_http_is_spoken(tmp_path):
    (tmp_path / "chat").mkdir()
    (tmp_path / "chat/completions").write_bytes(completion(GOOD))
    for url in (tmp_path.as_uri(), "not a URL"):
        advice = ask(url)
        assert advice.status == "unavailable" and "http://" in advice.reason


def test_the_key_is_sent_as_a_bearer_token(serve, monkeypatch):
    monkeypatch.setenv(advisor.KEY_VARIABLE, "wombat\n")
    endpoint = serve(answering(GOOD))
    assert ask(endpoint.url).status == "hypothesis"
    assert endpoint.requests[0].headers["Authorization"] == "Bearer wombat"


@pytest.mark.parametrize(("key", "user"), [("wombat\nwombat", ""), ("", "me:wombat@")])
def test_a_key_that_cannot_be_sent_is_not_shown(key, user, serve, monkeypatch):
    monkeypatch.setenv(advisor.KEY_VARIABLE, key)
    endpoint = serve(answering(GOOD))
    advice = ask(endpoint.url.replace("//", f"//{user}"))
    assert advice.status == "unavailable" and advisor.KEY_VARIABLE in advice.reason
    assert "wombat" not in advice.reason
    assert endpoint.requests == []
