"""A small asynchronous job that keeps a ledger. It is sound but for the faults named on its command line."""

import pytest

JOB = """
import json, os, queue, sys, threading, time
from pathlib import Path

from samerun import ledger

out, flags = Path(sys.argv[1]), dict((word + "=").split("=")[:2] for word in sys.argv[2:])
total, steps, every = (int(flags.get(*it)) for it in (("total", 60), ("steps", 10**9), ("every", 8)))
name = (lambda number: f"p{number % 20}") if "epochs" in flags else (lambda number: number)
path, state = out / "state.json", dict(step=0, cursor=0, flight=[], resumes=0, last=[])
if path.exists() and "restart" not in flags:
    state = json.loads(path.read_text())
    state["resumes"] += 1
    if "crash" in flags:
        raise KeyError("flight")
    if "lose" in flags and state["resumes"] >= int(flags["lose"] or 1):
        state["flight"] = []
    if "repeat" in flags:
        state["flight"] += state["last"]
    state["cursor"] += int(flags.get("skip", 0))
    if "discard" in flags:
        ledger.dropped(map(name, state["flight"]), "too old")
        state["flight"] = []
    if "silent" not in flags:
        ledger.restored(map(name, state["flight"]))
todo, done, flight = queue.Queue(), queue.Queue(), state["flight"]
hoarded = [flight.pop(0)] if "hoard" in flags and flight else []


def generate():
    while True:
        number = todo.get()
        time.sleep(0.001 * (os.urandom(1)[0] % 3) * ("threads" in flags))
        ledger.ready([name(number)])
        done.put(number)


def refill():
    while len(flight) < 6 and state["cursor"] < total:
        number, state["cursor"] = state["cursor"], state["cursor"] + 1
        ledger.issued([name(number)], version=state["step"])
        if number != int(flags.get("ignore", -1)):
            flight.append(number)
            todo.put(number)


for _ in range(3 if "threads" in flags else 1):
    threading.Thread(target=generate, daemon=True).start()
for number in flight:
    todo.put(number)
refill()
while flight and state["step"] < steps:
    state["last"] = [done.get() for _ in range(min(2, len(flight)))]
    ledger.trained(map(name, state["last"]), version=state["step"] + 9 * ("leap" in flags and state["resumes"] > 0))
    flight[:] = [number for number in flight if number not in state["last"]]
    state["step"] += 1
    refill()
    if "metrics" in flags:
        seen = (out / "metrics.json").read_text() if state["step"] > 1 else ""
        (out / "metrics.json").write_text(seen + "1")
    if state["step"] % every == 0 and "unsaved" not in flags:
        if "disturb" in flags:
            flight.remove(done.get())
        path.write_text(json.dumps(state | dict(flight=hoarded + flight)))
"""


@pytest.fixture
def samples(project):
    """Checks that job, given the flags and then any options."""
    project.write("job.py", JOB)
    return lambda flags="", *options: project.check(
        "--compare", "samples", *options, command=f"python job.py {{dir}} {flags}"
    )
