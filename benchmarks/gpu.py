"""What samerun costs on a GPU, with GPT-2.

python benchmarks/gpu.py [overhead] [fingerprints] [store] [check]
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import samerun
from samerun.probe import fingerprint

JOB = Path(__file__).with_name("jobs") / "gpt2.py"
ROUNDS = 3


def run(folder, command):
    return subprocess.run(
        command.split(), cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def median_ms(work, rounds):
    times = []
    for _ in range(rounds + 1):
        torch.cuda.synchronize()
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times[1:])


def gpt2_state():
    """Random tensors of the sizes of GPT-2's parameters and of Adam's two moments."""
    layer = [768] * 6 + [768 * 2304, 2304, 768 * 768, 768 * 3072, 3072, 3072 * 768]
    sizes = [50257 * 768, 1024 * 768, *layer * 12, 768, 768] * 3
    return {str(number): torch.randn(size, device="cuda") for number, size in enumerate(sizes)}


def overhead(folder):
    """The control of a real check, beside a plain run. The job itself never waits for the GPU between steps."""
    times = {}
    for _ in range(ROUNDS):
        plain = run(folder, "python gpt2.py time")
        run(folder, "samerun check -- python gpt2.py time")
        for name, text in (("plain", plain), ("probed", (folder / ".samerun/last/control.log").read_text())):
            if "Traceback" in text:
                raise SystemExit(text)
            for shape, ms in re.findall(r"^step (\d+ \d+) (\S+)", text, re.MULTILINE):
                times.setdefault(shape, {}).setdefault(name, []).append(round(float(ms), 2))
    for shape, each in times.items():
        plain, probed = map(statistics.median, each.values())
        print(f"  {shape:8} {plain:7.2f} ms, probed {probed:7.2f} ms: {probed / plain - 1:+.1%}  {each}")


def fingerprints(_):
    tensors = list(gpt2_state().values())
    print(f"  {len(tensors)} tensors, {sum(tensor.nbytes for tensor in tensors) / 1e9:.2f} GB")
    print(f"  on the GPU         {median_ms(lambda: fingerprint.digests(tensors), 20):8.2f} ms")
    print(f"  copied to the host {median_ms(lambda: fingerprint.digests(t.cpu() for t in tensors), 3):8.2f} ms")


def store(folder):
    state, kept, steps = (
        gpt2_state(),
        samerun.Store(folder / "store", retention=samerun.Retention(last=1)),
        iter(range(99)),
    )
    blocked = []

    def save(wait):
        torch._foreach_add_(list(state.values()), 1)
        began = time.perf_counter()
        kept.save(next(steps), state, wait=wait)
        blocked.append((time.perf_counter() - began) * 1000)
        kept.wait()

    def torch_save():
        with open(folder / "state.pt", "wb") as file:
            torch.save(state, file)
            os.fsync(file.fileno())

    def torch_load():
        for name, tensor in torch.load(folder / "state.pt").items():
            state[name].copy_(tensor)

    for name, work in {
        "torch.save and fsync": torch_save,
        "save": lambda: save(True),
        "background save, in all": lambda: save(False),
        "torch.load and copy_": torch_load,
        "restore": lambda: kept.restore(state),
    }.items():
        print(f"  {name:34} {median_ms(work, ROUNDS):6.0f} ms")
    print(f"  {'background save, until it returns':34} {statistics.median(blocked[-ROUNDS:]):6.0f} ms")


def check(folder):
    for words in ("", "forget"):
        began = time.perf_counter()
        print(run(folder, f"samerun check -- python gpt2.py {{dir}} {words}"))
        print(f"  {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for name in sys.argv[1:] or ("overhead", "fingerprints", "store", "check"):
        with tempfile.TemporaryDirectory() as folder:
            print(name)
            shutil.copy(JOB, folder)
            globals()[name](Path(folder))
