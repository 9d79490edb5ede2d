"""`check` beside its peers, what the probe and a repair cost a step, and long traces."""

import json
import shutil
import statistics
import time

import msgspec
from measure import Row, benchmark, in_turns, numbers, own_cost, race, run

from samerun.gate.alignment import Alignment
from samerun.gate.trajectory import compare_runs
from samerun.jobs.trace import Trace
from samerun.probe import events

PEERS = {
    "ckpt-chaos": "run --max-points 1 --modes before --fail-on CONTROL_FAIL --work out -- python trainer.py {out}",
    "flashpilot": "qualify hf-trainer --profile exact-training-resume --fault process-kill --scenario complete "
    "--run-dir out/run",
}


@benchmark
def check_peers(folder):
    """FlashPilot runs only its own job, which is of a like size."""
    peers = {name: f"{name} {words}" for name, words in PEERS.items() if shutil.which(name)}
    times = race(folder, {"ours": "samerun check -- python trainer.py {dir}"} | peers, rounds=2)
    for name in peers:
        yield Row("check of a Trainer job, at all points", times["ours"], f"{name}, at one", times[name], 0.5)


@benchmark
def overhead(folder):
    plain, own = run(folder, "python finetune.py out"), own_cost(folder, "check", "python finetune.py {dir}")
    texts = (folder / ".samerun/last/control.log").read_text(), plain.output
    # The first step builds the optimizer's state, and the fourth waits for the snapshot of the save.
    steps = [statistics.median(numbers("seconds", text)[n] for n in (1, 2, 4, 5)) for text in texts]
    yield Row("a probed step of distilgpt2", steps[0], "unprobed", steps[1], 1.05)
    yield Row(
        "the job's peak memory", numbers("peak", texts[0])[0], "unprobed", numbers("peak", plain.output)[0], 1.1, "MiB"
    )
    small = own_cost(folder, "check", "python small.py {dir}")
    yield Row("samerun's own peak memory", own.peak_mib, "on a small job", small.peak_mib, unit="MiB")


@benchmark
def repair(folder):
    """From many tiny steps, in which the hooks and the sidecar are easiest to see."""
    run(folder, "samerun check --repair --json result.json -- python small.py {dir} forget", [1])
    file = json.loads((folder / "result.json").read_text())["repair"]["file"]
    job = "env STEPS=5000 EVERY=500 python small.py out forget"
    commands = {"off": job, "on": f"samerun run --repair {file} -- {job}"}
    times = in_turns(
        {n: lambda c=c: numbers("seconds", run(folder, c).output)[0] * 200 for n, c in commands.items()}, 3
    )
    yield Row("a tiny step under `samerun run`", times["on"], "without", times["off"], unit="µs")


def compared(folder, steps, ranks, tensors=40):
    """Seconds to read two simulated traces, and to compare them."""
    names, folder = [f"layer{number}.weight" for number in range(tensors)], folder / f"{steps}x{ranks}"
    folder.mkdir()
    for rank in range(ranks):
        written = [events.Names(0, names), events.Hello(rank, rank, ranks, None, 0)]
        for step in range(1, steps + 1):
            prints = events.Prints(0, step.to_bytes(8) * tensors)
            state = dict.fromkeys(("batch", "loss", "parameters", "buffers", "modes", "rng"), prints)
            written.append(events.Pass(state, 1 / step, bytes(64), [], None, 0, None, []))
            written.append(events.Update(step, True, [0.1], dict.fromkeys(("held", "gradients", "optimizer"), prints)))
        payloads = map(msgspec.msgpack.encode, written)
        (folder / f"{rank}.trace").write_bytes(b"".join(len(payload).to_bytes(4) + payload for payload in payloads))
    began, control, resume = time.perf_counter(), Trace(), Trace()
    control.read(folder)
    resume.read(folder)
    findings = compare_runs(control, resume, Alignment(0), (True, True))
    assert findings.first_failure is None and ("step-count", ranks - 1) in findings.made
    return time.perf_counter() - began


@benchmark
def traces(folder):
    what = "reading and comparing two simulated traces of"
    yield Row(f"{what} 100,000 steps", compared(folder, 100_000, 1), "10,000", compared(folder, 10_000, 1))
    yield Row(f"{what} 1,024 ranks and 100 steps", compared(folder, 100, 1024), "102", compared(folder, 100, 102))
