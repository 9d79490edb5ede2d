"""The client of a fork server: a new Python process that has a warm copy run in its place.

It stays as a stand-in, so that whatever launched it can still signal it and read its exit status.
Only built-in modules are imported, since this is all that such a process ever does.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import zlib

from samerun.probe import SCRATCH_VARIABLE, hosts

STREAMS = (0, 1, 2)
FORWARDED = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def interpreter_words() -> list[str]:
    """The words that name the interpreter, its options and its program, without the program's own."""
    return [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]


def server_address() -> str | None:
    """Where the server for this very program and rank listens, if it is one that can have a server."""
    if sys.argv[0] in ("", "-", "-c") or sys.platform != "linux":
        return None
    role = [*interpreter_words(), hosts.away, os.getcwd(), os.environ.get("RANK", ""), os.environ.get("LOCAL_RANK", "")]
    return os.path.join(os.environ[SCRATCH_VARIABLE], "servers", f"{zlib.crc32(ascii(role).encode()):08x}")


def hand_over() -> None:
    """Never returns if a server takes this process's work."""
    address = server_address()
    # The listing holds a descriptor of its own. Any further one could not be passed on.
    if address is None or len(os.listdir("/proc/self/fd")) != len(STREAMS) + 1:
        return
    server = _socket.socket(_socket.AF_UNIX)
    try:
        server.connect(address)
        request = marshal.dumps((sys.argv, sys.orig_argv, dict(os.environ)))
        streams = b"".join(fd.to_bytes(4, sys.byteorder) for fd in STREAMS)
        server.sendmsg([len(request).to_bytes(4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        server.sendall(request)
        child = int.from_bytes(server.recv(4))
    except OSError:
        child = 0
    if not child:
        server.close()
        return
    for name in FORWARDED:
        _signal.signal(getattr(_signal, name), lambda number, _: os.kill(child, number))
    reply = server.recv(4)
    status = int.from_bytes(reply, signed=True) if reply else -_signal.SIGKILL
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)
