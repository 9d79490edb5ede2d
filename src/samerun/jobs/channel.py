"""Messages between samerun and a host's agent, through two files in the shared folder."""

import contextlib
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

BEAT_SECONDS = 1.0
SHORTEST_NAP, LONGEST_NAP = 0.001, 0.05


class Channel:
    """A file is opened anew for each use, since that is when a network file system shows what others wrote."""

    def __init__(self, incoming: Path, outgoing: Path) -> None:
        self._incoming, self._outgoing, self._offset = incoming, outgoing, 0
        self._lock = threading.Lock()
        self.heard_at = self._busy_at = self._sent_at = time.monotonic()

    def send(self, *message: object) -> None:
        # Never created here, so that a late message cannot keep the workspace from being removed.
        with self._lock, contextlib.suppress(FileNotFoundError), open(self._outgoing, "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(json.dumps(message).encode() + b"\n")
        self._sent_at = time.monotonic()
        self._busy_at = self._sent_at if message else self._busy_at

    def receive(self) -> list[list[Any]]:
        """Also keeps up the empty messages by which each side knows that the other lives."""
        if time.monotonic() - self._sent_at > BEAT_SECONDS:
            self.send()
        lines = []
        with contextlib.suppress(FileNotFoundError), open(self._incoming, "rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        messages = list(filter(None, map(json.loads, lines)))
        self.heard_at = time.monotonic() if lines else self.heard_at
        self._busy_at = self.heard_at if messages else self._busy_at
        return messages

    @property
    def nap(self) -> float:
        return min(max((time.monotonic() - self._busy_at) / 8, SHORTEST_NAP), LONGEST_NAP)
