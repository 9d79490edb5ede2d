"""Faults in samerun itself: python benchmarks/faults.py [kills] [full] [together] [bare]

Each must leave the user's files as they were, no process and no scratch folder, and give no wrong verdict.
`full` and `bare` need root.
"""

import ctypes
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

KILLS = int(os.environ.get("KILLS", "100"))
NOBODY = 65534
SCRIPT = """
import sys, torch
from pathlib import Path
torch.manual_seed(0)
model, path, start = torch.nn.Linear(300, 300), Path("runs/last.pt"), 0
if path.exists():
    weights, rng, start = torch.load(path)
    model.load_state_dict(weights)
    if "forget" not in sys.argv:
        torch.set_rng_state(rng)
for step in range(start + 1, 15):
    model.zero_grad()
    model(torch.randn(4, 300)).square().mean().backward()
    model.weight.data -= model.weight.grad
    print(step, file=open("notes.txt", "a"))
    if step % 4 == 0:
        torch.save((model.state_dict(), torch.get_rng_state(), step), path)
"""


class Project:
    def __init__(self, root):
        self.root, self.folder, self.temporary = root, root / "mon projét", root / "tmp é"
        for folder in (self.folder / "runs", self.temporary):
            folder.mkdir(parents=True)
        (self.folder / "train.py").write_text(SCRIPT)
        (self.folder / "notes.txt").write_text("mine\n")
        subprocess.run([sys.executable, "train.py"], cwd=self.folder, check=True)
        self.before = self.files()
        self.environment = os.environ | {"TMPDIR": str(self.temporary), "FAULTS": str(root)}

    def files(self):
        paths = (path for path in self.folder.rglob("*") if ".samerun" not in path.parts)
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def start(self, *words, forget=False, **options):
        job = [sys.executable, "train.py", *["forget"] * forget]
        command = [sys.executable, "-m", "samerun", *words, "--", *job]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **streams, **options)

    def leftovers(self):
        processes = psutil.process_iter(["environ", "status"])
        ours = [p for p in processes if (p.info["environ"] or {}).get("FAULTS") and p.info["status"] != "zombie"]
        return [*ours, *self.temporary.glob("samerun-*")]

    def must_be_unharmed(self):
        deadline = time.monotonic() + 30
        while self.leftovers() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not self.leftovers(), self.leftovers()
        assert self.files() == self.before

    def must_end(self, process, *statuses):
        said = process.communicate()[0]
        assert process.returncode in statuses and "Traceback" not in said.replace("| Traceback", ""), said
        return process.returncode


def kills(project):
    commands = [
        ("check",),
        ("drill", "--no-timed", "--states", "2", "--only", "kill-in-save,disk-full,preempt,truncate"),
    ]
    lengths = []
    for words in commands:
        began = time.monotonic()
        project.must_end(project.start(*words, forget=True), 1)
        lengths.append(time.monotonic() - began)
    draw, hits = random.Random(0), 0
    while hits < KILLS:
        process = project.start(*commands[hits % 2], forget=True)
        time.sleep(draw.uniform(0, lengths[hits % 2]))
        process.kill()
        process.communicate()
        hits += process.returncode < 0
        project.must_be_unharmed()
        # The logs take their place before the result does, so it may be missing, but never torn.
        for result in project.folder.glob(".samerun/last/result.json"):
            json.loads(result.read_text())
    project.must_end(project.start("check"), 0)
    print(f"  {hits} kills of check and drill, at moments spread over {lengths[0]:.0f} s and {lengths[1]:.0f} s")


def full(project):
    """Each disk fills up at a random moment."""
    draw, statuses = random.Random(0), []
    for number, disk in enumerate([project.temporary, project.folder / ".samerun"] * 5):
        disk.mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "none", disk], check=True)
        try:
            forget = number % 4 < 2
            process = project.start("check", forget=forget)
            time.sleep(draw.uniform(0, 6))
            subprocess.run(["dd", "if=/dev/zero", f"of={disk}/ballast", "bs=1M"], capture_output=True)
            statuses.append(project.must_end(process, int(forget), 2, 3))
            project.must_be_unharmed()
        finally:
            subprocess.run(["umount", disk], check=True)
    print(f"  exit statuses: {statuses}")


def together(project):
    running = [project.start("check"), project.start("check", forget=True), project.start("drill", "--only=truncate")]
    for process, status in zip(running, (0, 1, 0), strict=True):
        project.must_end(process, status)
    project.must_be_unharmed()


def _without_kernel_help():
    """As in a strict container: unshare, seccomp and Landlock all fail with ENOSYS. For x86_64."""
    lines = [(0x20, 0, 0, 0)]
    for number in (272, 317, 444):
        lines += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | 38)]
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("=HBBI", *line) for line in (*lines, (6, 0, 0, 0x7FFF0000)))
    )
    assert ctypes.CDLL(None).syscall(317, 1, 0, struct.pack("HP", len(lines) + 1, ctypes.addressof(code))) == 0


def bare(project):
    """As another user, in a folder that is read-only to them. That user must be able to run this Python."""
    project.root.chmod(0o755)
    shutil.chown(project.temporary, NOBODY)
    project.environment["HOME"] = "/nonexistent"

    def become_nobody():
        _without_kernel_help()
        os.setgid(NOBODY)
        os.setuid(NOBODY)

    for words, forget, status in (
        (["check"], False, 0),
        (["check"], True, 1),
        (["drill", "--only=kill-in-save,truncate"], False, 3),
    ):
        project.must_end(project.start(*words, forget=forget, preexec_fn=become_nobody), status)
        project.must_be_unharmed()


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (kills, full, together, bare)}
    for name in sys.argv[1:] or trials:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            trials[name](Project(Path(scratch)))
        print("  nothing harmed, nothing left, no wrong verdict")
