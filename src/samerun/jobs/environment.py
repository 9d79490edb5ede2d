"""The environment of a trial run: the probe on, trackers off, and the caches that it may still write."""

import getpass
import os
import shlex
import tempfile
from pathlib import Path

import samerun.probe

BOOT = Path(samerun.probe.__file__).with_name("boot")

_CACHE_VARIABLES = [
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "TRANSFORMERS_CACHE",
    "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "NUMBA_CACHE_DIR",
    "MPLCONFIGDIR",
    "UV_CACHE_DIR",
]
_HOME_CACHES = (".triton", ".nv", ".config/matplotlib")
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "offline",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def with_probe(environment: dict[str, str]) -> dict[str, str]:
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, [str(BOOT), environment.get("PYTHONPATH")]))}


def for_trials(temporary: str) -> dict[str, str]:
    return _TRACKERS_OFF | {
        "MLFLOW_TRACKING_URI": f"sqlite:///{temporary}/mlflow.db",
        "TRACKIO_DIR": temporary,
        "TMPDIR": temporary,
        "TORCHINDUCTOR_CACHE_DIR": _inductor_cache(),
        "GIT_OPTIONAL_LOCKS": "0",
        "PYTHONUNBUFFERED": "1",
    }


def write_entry(script: Path, folder: Path, environment: dict[str, str]) -> None:
    """For a launcher such as ssh, which takes neither the folder nor the environment along."""
    changed = [f"{name}={value}" for name, value in environment.items() if os.environ.get(name) != value]
    script.write_bytes(
        os.fsencode(f'#!/bin/sh\ncd {shlex.quote(str(folder))} && exec env {shlex.join(changed)} "$@"\n')
    )
    script.chmod(0o700)


def caches() -> list[str]:
    named = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
    made = [os.path.realpath(folder) for folder in (os.path.expanduser("~/.cache"), _inductor_cache(), *named)]
    if any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd"))):  # A fenced job could not make it, and would fail.
        made.append(os.path.realpath(os.path.join(os.environ.get("TRITON_HOME") or Path.home(), ".triton")))
    for folder in made:
        if os.access(os.path.dirname(folder), os.W_OK):
            os.makedirs(folder, exist_ok=True)
    return [*made, *(os.path.realpath(os.path.expanduser(f"~/{name}")) for name in _HOME_CACHES), "/dev", "/proc"]


def _inductor_cache() -> str:
    """Where torch.compile would keep its kernels had TMPDIR not been moved."""
    usual = os.path.join(tempfile.gettempdir(), f"torchinductor_{_user()}")
    return os.environ.get("TORCHINDUCTOR_CACHE_DIR", usual)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid_{os.getuid()}"
