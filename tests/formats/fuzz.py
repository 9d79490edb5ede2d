"""Fuzz the parsers, and `inspect` and `diff` behind them. Not run by pytest; it needs atheris.

    python tests/formats/write_checkpoints.py REAL
    python tests/formats/fuzz.py REAL TARGET -max_total_time=60

TARGET is a file in REAL, such as `complete.pt` (the pickle inside it is mutated) or `dcp-2/.metadata`,
or `files` for whole files. Any exception but a SamerunError is a bug, as is a slow or a large run.
"""

import contextlib
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["samerun"]):
    from samerun import SamerunError, diff_checkpoints, inspect_checkpoint
    from samerun.formats.checkpoint import Checkpoint
    from samerun.formats.comparison import explanations  # noqa: F401
    from samerun.formats.flatten import flatten
    from samerun.formats.span import Span
    from samerun.formats.tensors import Tensor
    from samerun.record import to_json
    from samerun.reports.checkpoints import render_comparison, render_inspection

SMALL = 8_000


def pickle_inside(archive_path):
    """The archive's pickle, and a function that puts another in its place with a CRC to match."""
    with zipfile.ZipFile(archive_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (pickled,) = (name for name in members if name.endswith("/data.pkl"))

    def write(data):
        with zipfile.ZipFile(archive_path, "w") as archive:
            for name, content in (members | {pickled: data}).items():
                archive.writestr(name, content)

    return members[pickled], write


def parsers_alone(real):
    """In memory, and so many times faster than the whole of both commands."""

    def run(data):
        state, _ = Checkpoint("").load(Span.of_bytes(data))
        for leaf in flatten(state, "file").values():
            if isinstance(leaf, Tensor) and leaf.nbytes < 1 << 20:
                leaf.digest()

    files = [file for file in (*real.glob("*.*"), *real.glob("*/*.*")) if file.is_file()]
    return [file.read_bytes() for file in files if file.stat().st_size < SMALL], run


def both_commands(real, target, scratch):
    top, _, inner = target.partition("/")
    subject = Path((shutil.copytree if inner else shutil.copy)(real / top, scratch / top))
    file = subject / inner
    seed, write = pickle_inside(file) if file.suffix in (".pt", ".ckpt") else (file.read_bytes(), file.write_bytes)

    def run(data):
        write(data)
        inspection = inspect_checkpoint(subject)
        render_inspection(inspection).encode()
        to_json(inspection)
        comparison = diff_checkpoints(real / top, subject)
        render_comparison(comparison).encode()
        to_json(comparison)

    return [seed], run


def main(real, target, options, scratch):
    seeds, run = parsers_alone(real) if target == "files" else both_commands(real, target, scratch)
    (corpus := scratch / "corpus").mkdir()
    for place, seed in enumerate(seeds):
        (corpus / str(place)).write_bytes(seed)

    def attempt(data):
        with contextlib.suppress(SamerunError):
            run(data)

    limits = ["-timeout=20", "-rss_limit_mb=512"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *options], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:], Path(folder))
