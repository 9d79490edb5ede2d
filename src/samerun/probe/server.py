"""The fork server: imports what the control imports, alongside it, then forks once for each run.

It is a separately started interpreter, so it shares no hash seed or address with the control. It waits
inside `sitecustomize`; a child just returns from there, and Python runs the program as it always does.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import json
import marshal
import os
import select
import signal
import socket
import sys
import threading
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import IO

from samerun.collector import collector_paused
from samerun.probe import FORK_VARIABLE, SCRATCH_VARIABLE, forks, hosts, imports

# Slow to import, and known to read nothing but the environment as they are imported.
PRELOADED = frozenset(
    [
        "accelerate",
        "datasets",
        "deepspeed",
        "diffusers",
        "gymnasium",
        "jax",
        "lightning",
        "lightning_fabric",
        "numpy",
        "optax",
        "orbax",
        "pandas",
        "peft",
        "pytorch_lightning",
        "safetensors",
        "scipy",
        "sklearn",
        "stable_baselines3",
        "sympy",
        "timm",
        "torch",
        "torchdata",
        "torchmetrics",
        "torchvision",
        "transformers",
        "trl",
    ]
)
# What a launcher sets anew for each run, and no import reads.
PER_RUN = ("SAMERUN_", "TORCHELASTIC_", "MASTER_", "_", "SHLVL", "OLDPWD")

Environment = dict[str, str]

_loaded_before_the_job: set[str] = set()


def lead() -> None:
    """In the control: log each library import, and start this program's server on reaching torch or JAX."""
    address = forks.server_address()
    if address is None:
        return
    start, logged, pid = dict(os.environ), dict(os.environ), os.getpid()
    words, folder = forks.interpreter_words(), os.getcwd()
    backlog: list[str] = []
    log: IO[str] | None = None

    def on_import(spec: ModuleSpec) -> None:
        nonlocal log, logged
        package = spec.name.partition(".")[0]
        if package not in PRELOADED or os.getpid() != pid:
            return
        if gc.isenabled() and isinstance(spec.loader, SourceFileLoader):
            # What a library makes as it is imported is no garbage, and to search it for some takes a fifth of the time.
            spec.loader.exec_module = collector_paused()(spec.loader.exec_module)  # type: ignore[method-assign]
        changes = {}
        if spec.name == package:
            changes, logged = _changes(logged, dict(os.environ)), dict(os.environ)
        backlog.append(json.dumps([spec.name, spec.origin, changes]) + "\n")
        if spec.name in ("torch", "jax"):
            with contextlib.suppress(FileExistsError):
                log = open(f"{address}.imports", "x")  # noqa: SIM115
                hosts.spawn_orphan(words, folder, start | {FORK_VARIABLE: "serve"})
        if log:
            log.writelines(backlog)
            log.flush()
            backlog.clear()

    imports.listeners.append(on_import)
    atexit.register(_abandon_libraries)


def serve() -> None:
    """Returns only in a forked child, which then is the job's process."""
    try:
        address = str(forks.server_address())
        with open(f"{address}.pid", "w") as file:
            file.write(str(hosts.own_id()))
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address)
        listener.listen()
        start = dict(os.environ)
        atexit.register(_abandon_libraries)  # The first to be registered is the last to run.
        gc.disable()
        set_by_libraries = _preload(f"{address}.imports", listener)
        _loaded_before_the_job.update(sys.modules.keys() - {"__main__", "builtins", "sys"})
        gc.freeze()
        gc.enable()
        if _safe_to_fork():
            _fork_on_request(listener, start)
            os.environ.update(set_by_libraries)
            _draw_fresh_entropy()
            _skip_native_teardown()
            return
    except Exception:
        pass  # Without a server, each process simply does its own imports.
    os._exit(0)


def _preload(log_path: str, listener: socket.socket) -> Environment:
    """A library that is the job's own code, as in a checkout of it, is left for each run to import."""
    set_by_libraries: Environment = {}
    scratch, own = os.path.realpath(os.environ[SCRATCH_VARIABLE]), set[str]()
    with open(log_path) as log:
        line, wanted = "", False
        while not wanted:
            wanted = bool(select.select([listener], [], [], 0.01)[0])
            while (line := line + log.readline()).endswith("\n"):
                name, origin, changes = json.loads(line)
                line = ""
                os.environ.update(changes)
                if "." not in name and os.path.realpath(origin or "/").startswith(scratch):
                    own.add(name)
                if name not in sys.modules and name.partition(".")[0] not in own:
                    before = dict(os.environ)
                    with contextlib.suppress(ImportError):
                        importlib.import_module(name)
                    set_by_libraries |= _changes(before, dict(os.environ))
                if "." not in name and getattr(sys.modules.get(name), "__file__", origin) != origin:
                    raise ImportError(f"the job has another {name}")
    if not own.isdisjoint(sys.modules):
        raise ImportError("a library has imported the job's own code")
    return set_by_libraries


def _changes(before: Environment, after: Environment) -> Environment:
    return {name: value for name, value in after.items() if before.get(name) != value}


def _safe_to_fork() -> bool:
    """Not once an import has opened a GPU or started OpenMP's threads, or hidden a module of the job's."""
    opened = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    if any(path.startswith(("/dev/nvidia", "/dev/kfd")) for path in opened):
        return False
    beside = os.getcwd() if sys.argv[0] == "-m" else os.path.dirname(os.path.realpath(sys.argv[0]))
    own = {name.removesuffix(".py") for name in os.listdir(beside) if _is_module(beside, name)}
    if "site-packages" not in beside and own & set(sys.modules) - {"__main__", "sitecustomize"}:
        return False
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):  # Its threads do not survive a fork.
        return False
    if "torch" not in sys.modules:
        return True
    if canary := os.fork():
        return os.waitpid(canary, 0)[1] == 0
    signal.alarm(5)
    sys.modules["torch"].ones(1 << 17).sum()
    os._exit(0)


def _is_module(folder: str, name: str) -> bool:
    return name.endswith(".py") or os.path.exists(os.path.join(folder, name, "__init__.py"))


def _fork_on_request(listener: socket.socket, start: Environment) -> None:
    while True:
        client, _ = listener.accept()
        size, streams, _, _ = socket.recv_fds(client, 4, len(forks.STREAMS))
        argv, orig_argv, environment = marshal.loads(client.recv(int.from_bytes(size), socket.MSG_WAITALL))
        if all(name.startswith(PER_RUN) for name, _ in start.items() ^ environment.items()):
            child = os.fork()
            if not child:
                break
            _wait_for(child, client, listener)
        for stream in streams:
            os.close(stream)
        client.close()
    listener.close()
    client.close()
    os.setsid()
    for number, stream in zip(forks.STREAMS, streams, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv[:], sys.orig_argv[:] = argv, orig_argv
    os.environ.clear()
    os.environ.update(environment)


def _wait_for(child: int, client: socket.socket, listener: socket.socket) -> None:
    ended, to_close = os.pipe()  # Conda's Python has no pidfd_open.

    def watch() -> None:
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        os.close(to_close)

    (watcher := threading.Thread(target=watch)).start()
    with contextlib.suppress(OSError):
        client.send(child.to_bytes(4))
    while (ready := select.select([client.fileno(), ended, listener.fileno()], [], [])[0]) == [listener.fileno()]:
        listener.accept()[0].close()  # Another process of the same program, which the child may be waiting for.
    if ended not in ready:
        os.kill(child, signal.SIGKILL)
    watcher.join()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(ended)
    with contextlib.suppress(OSError):
        client.send(status.to_bytes(4, signed=True))


def _draw_fresh_entropy() -> None:
    """Unseeded generators must differ from run to run, as in new processes. Python reseeds its own."""
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _abandon_libraries() -> None:
    """Unloading them takes longer than a small resume. Python unloads only the modules that it still lists."""
    names = [name for name in sys.modules if name.partition(".")[0] in PRELOADED or name in _loaded_before_the_job]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([sys.modules.pop(name) for name in names]))
    gc.disable()  # Python still collects once it has let go of the job's modules.


def _skip_native_teardown() -> None:
    """Exit once Python, and whatever the job loads from here on, is done."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
