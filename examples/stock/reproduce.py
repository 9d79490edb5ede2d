"""Show the drill's findings on these jobs without samerun: python reproduce.py [NAME...]

Kills are strace's, on entry to one system call. A run is the same if it ends with the uninterrupted run's weights.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
RANKS = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]


class Job:
    def __init__(self, name, out):
        self.out, self.kept = out, out.with_name("kept")
        self.words = [*(RANKS if name == "dcp_ranks" else [sys.executable]), HERE / f"{name}.py", out]
        self.weights = self.run("--trace=fsync,fdatasync", "--decode-fds=path", f"--output={out}.syncs")
        synced = re.findall(r"sync\(\d+<(.*?)>", Path(f"{out}.syncs").read_text())
        print(f"  it syncs: {sorted({Path(path).name for path in synced}) or 'nothing'}")

    def run(self, *strace, anew=True):
        if anew:
            shutil.rmtree(self.out, ignore_errors=True)
            self.out.mkdir()
        words = ["strace", "--follow-forks", "--quiet=all", *strace, *self.words] if strace else self.words
        done = subprocess.run(words, capture_output=True, text=True)
        self.error = next(iter(re.findall(r"^(?:\[rank\d\]: )?([\w.]+(?:Error|Exception))", done.stderr, re.M)), None)
        return next(iter(re.findall(r"^weights (.*)", done.stdout, re.M)), None)

    def killed(self, calls, name, when=1):
        self.run(f"--trace={calls}", f"--trace-path={self.out / name}", f"--inject={calls}:signal=KILL:when={when}")

    def keep(self):
        shutil.copytree(self.out, self.kept)

    def resume(self, what, damage=None, name=""):
        if damage:
            shutil.rmtree(self.out)
            damage(shutil.copytree(self.kept, self.out) / name)
        weights = self.run(anew=False)
        ending = f"stops with {self.error}" if weights is None else "exits 0 with other weights"
        print(f"  {what}: {'the same run' if weights == self.weights else ending}")


def flip(path, at=None):
    data = bytearray(path.read_bytes())
    data[at(data) if at else -2] ^= 0x40
    path.write_bytes(data)


def flip_in_archive(path):
    flip(path, lambda data: (data.index(b"/data/0") + 128) // 64 * 64 + 2)


def drop_a_weight(path):
    tensors = load_file(path)
    save_file(
        {key: value.clone() for key, value in tensors.items() if "c_attn.weight" not in key}, path, {"format": "pt"}
    )


def trainer(job):
    shutil.rmtree(job.out / "checkpoint-14")
    job.keep()
    job.resume("undamaged")
    job.resume("optimizer.pt deleted", Path.unlink, "checkpoint-12/optimizer.pt")
    job.resume("a weight's key missing", drop_a_weight, "checkpoint-12/model.safetensors")
    job.resume("a bit flipped", flip, "checkpoint-12/model.safetensors")
    job.killed("openat", "checkpoint-8/optimizer.pt")
    job.resume("killed in a save")


def lightning_last(job):
    job.killed("chmod,fchmodat", "last.ckpt", when=3)
    job.keep()
    job.resume("undamaged")
    job.resume("a bit flipped", flip_in_archive, "last.ckpt")
    job.resume("last.ckpt without its data", lambda path: path.write_bytes(b""), "last.ckpt")


def accelerate_state(job):
    job.keep()
    job.resume("undamaged")
    job.resume(
        "the RNG file cut short", lambda path: path.write_bytes(b""), "checkpoints/checkpoint_2/random_states_0.pkl"
    )
    job.resume("a bit flipped", flip, "checkpoints/checkpoint_2/model.safetensors")
    job.killed("mkdir,mkdirat", "checkpoints/checkpoint_1")
    print(f"  killed before a new folder is made, it has these checkpoints: {list(job.out.glob('checkpoints/*'))}")
    job.killed("openat", "checkpoints/checkpoint_1/random_states_0.pkl")
    job.resume("killed before its last file")


def dcp_ranks(job):
    job.keep()
    job.resume("undamaged")
    job.resume("a bit flipped", flip_in_archive, "checkpoint/__0_0.distcp")
    job.killed("rename,renameat,renameat2", "checkpoint/.metadata.tmp", when=2)
    print(f"  killed before a rename, it has: {sorted(path.name for path in job.out.glob('checkpoint/*'))}")
    job.run("--trace=write", f"--trace-path={job.out}/checkpoint/__1_0.distcp", f"--output={job.out}.writes")
    job.killed("write", "checkpoint/__1_0.distcp", when=Path(f"{job.out}.writes").read_text().count(" write(") - 2)
    job.resume("killed while rank 1 writes")


if __name__ == "__main__":
    stories = {story.__name__: story for story in (trainer, lightning_last, accelerate_state, dcp_ranks)}
    for name in sys.argv[1:] or stories:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            stories[name](Job(name, Path(scratch, "out")))
