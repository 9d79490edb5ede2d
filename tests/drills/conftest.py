import pytest

HELPERS = """
import hashlib, io, json, shutil, signal, subprocess, threading

def encoded(state):
    torch.save(state, buffer := io.BytesIO())
    return buffer.getvalue()

def sync(name):
    os.fsync(descriptor := os.open(name, os.O_RDONLY))
    os.close(descriptor)

def publish(name, data, file=True, folder=True):
    (out / "partial").write_bytes(data)
    file and sync(out / "partial")
    os.replace(out / "partial", name)
    folder and sync(out)

def newest():
    return max(out.glob("step-*.pt"), default=out / "none")

def numbered():
    return out / f"step-{step + 1:02}.pt"
"""


@pytest.fixture
def saver(project):
    """The usual script, with some ways to save at hand. By default it saves durably."""

    def write(setup="", save="publish(path, encoded(state))", **changes):
        project.script(setup=HELPERS + setup, save=save, **{"steps": 14} | changes)

    return write
