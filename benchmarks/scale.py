"""Ten times the steps, checkpoints, tensors, files or live objects: time and memory may grow as much, and no more."""

import shutil

from measure import Row, benchmark, own_cost, run, with_peak

STATES = {
    "only": ("kill-in-save", "power-loss", "bit-flip", "wrong-generation", "preempt"),
    "states": 4,
    "timed": False,
}


def tenfold(folder, thing, usual, words, features):
    """`words` are the job's, for a size."""
    costs = {}
    for count in (usual, 10 * usual):
        job = f"python scaled.py {{dir}} {words(count)}"
        steps = max(12, count * {"steps": 1, "checkpoints": 2}.get(thing, 0)) + 1
        if "check" in features:
            costs["check", count] = own_cost(folder, "check", job, steps=steps)
        if "diagnosis" in features:
            costs["diagnosis", count] = own_cost(folder, "check", f"{job} forget", steps=steps)
        if "drill" in features:
            costs["drill", count] = own_cost(folder, "drill", job, steps=steps, **STATES)
        if "diff" in features:
            run(folder, job.format(dir="out"))
            saved = sorted(shutil.move(folder / "out", folder.parent / str(count)).glob("step-*"))
            costs["diff", count] = with_peak(folder, ["samerun", "diff", *saved[-2:]], [1])
            costs["inspect", count] = with_peak(folder, ["samerun", "inspect", saved[-1]], [0])
    for feature in dict.fromkeys(feature for feature, _ in costs):
        less, more = costs[feature, usual], costs[feature, 10 * usual]
        yield Row(f"{feature}, {10 * usual:,} {thing}", more.seconds, f"{usual:,}", less.seconds, 10)
        yield Row("samerun's peak memory", more.peak_mib, f"{usual:,}", less.peak_mib, 10, "MiB")


@benchmark
def steps(folder):
    yield from tenfold(folder, "steps", 2000, "steps={}".format, ["check", "diagnosis", "drill"])


@benchmark
def checkpoints(folder):
    yield from tenfold(
        folder, "checkpoints", 100, lambda n: f"checkpoints={n} steps={2 * n}", ["check", "diagnosis", "drill"]
    )


@benchmark
def tensors(folder):
    yield from tenfold(folder, "tensors", 1000, "tensors={}".format, ["check", "diagnosis", "drill", "diff"])


@benchmark
def files(folder):
    yield from tenfold(folder, "files", 100, "files={}".format, ["check", "diagnosis", "drill", "diff"])


@benchmark
def objects(folder):
    yield from tenfold(folder, "live objects", 3000, "objects={}".format, ["check", "diagnosis"])
