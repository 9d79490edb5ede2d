"""Where a process is: with samerun, or away, on another host or under a scheduler's daemon.

One that is away reaches samerun through its host's agent, and so needs only the shared folder.
Only built-in modules are imported until then, since every process of a job runs this.
"""

import os
import sys
import zlib

from samerun.probe import HOME_VARIABLE, SCRATCH_VARIABLE

PID_BITS = 22
PAUSE, TRACE = b"p", b"t"
AGENT_SECONDS = 60

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket

away = 0
"""This host's number, or 0 where samerun itself can reach the process."""


def host_of(pid: int | str = "self") -> int:
    """Equal for processes that share a kernel, a network and their process ids. 0 if it cannot be told."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            spaces = [boot.read(), *(os.readlink(f"/proc/{pid}/ns/{space}") for space in ("net", "pid"))]
    except OSError:
        return 0
    return zlib.crc32(" ".join(spaces).encode()) | 1


def own_id() -> int:
    """The process id, made distinct from those of other hosts."""
    return away << PID_BITS | os.getpid()


def local_pid(identity: int) -> int | None:
    host, pid = divmod(identity, 1 << PID_BITS)
    return pid if not host or host_of(pid) == host else None


def settle() -> None:
    global away
    host, samerun, scratch = os.environ[HOME_VARIABLE].split(":", 2)
    if (here := host_of()) and (here != int(host) or not _descends_from(samerun)):
        away = here
        if not os.path.lexists(os.environ[SCRATCH_VARIABLE]):
            _link(scratch, os.environ[SCRATCH_VARIABLE])


def _link(target: str, name: str) -> None:
    try:
        os.symlink(target, name)
    except FileExistsError:  # Another rank got there first.
        return


def _descends_from(ancestor: str) -> bool:
    pid = str(os.getppid())
    try:
        while pid not in (ancestor, "0"):
            with open(f"/proc/{pid}/stat") as stat:
                pid = stat.read().rpartition(")")[2].split()[1]
    except OSError:  # A parent has just exited, or /proc hides it. An agent serves in either case.
        return False
    return pid == ancestor


def agent_address(host: int) -> str:
    return os.path.join(os.environ[SCRATCH_VARIABLE], "hosts", f"{host:x}")


def join(traced: bool) -> None:
    """See that this host has an agent, and if the job is traced, come under it."""
    import socket
    import struct

    from samerun.probe import seccomp

    with connect(TRACE) as agent:
        if traced and seccomp.is_known():
            try:
                listener = seccomp.install()
            except OSError:  # It is traced already, or cannot be.
                return
            socket.send_fds(agent, [b"."], [listener])
            os.close(listener)
            seccomp.allow_reader(struct.unpack("3i", agent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])


def connect(purpose: bytes) -> "socket.socket":
    import socket
    import time

    deadline, started = time.monotonic() + AGENT_SECONDS, False
    while True:
        agent = socket.socket(socket.AF_UNIX)
        agent.settimeout(None)
        try:
            agent.connect(agent_address(away))
            agent.send(purpose)
            return agent
        except OSError:
            agent.close()
            if time.monotonic() > deadline:
                raise
        if not started:
            environment = {name: value for name, value in os.environ.items() if not name.startswith("SAMERUN_")}
            words = [sys.executable, "-P", "-m", "samerun.jobs.agent", os.environ[SCRATCH_VARIABLE]]
            spawn_orphan(words, "/", environment)
            started = True
        time.sleep(0.02)


def spawn_orphan(words: list[str], folder: str, environment: dict[str, str]) -> None:
    import subprocess

    # It exits at once, so what it starts is no child of the job. A shell would drop variables and ignore SIGINT.
    starter = [sys.executable, "-ISc", "import posix, sys; posix.posix_spawn(sys.argv[1], sys.argv[1:], posix.environ)"]
    quiet = subprocess.DEVNULL
    subprocess.run(
        starter + words, cwd=folder, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    )
