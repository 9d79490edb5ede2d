"""Ed25519 keys as people keep them: in PEM or OpenSSH files."""

import base64
import hashlib
import os
from pathlib import Path
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from samerun.errors import SamerunError
from samerun.store.seal import Ed25519

LARGEST_FILE = 1 << 16


class Key(Ed25519):
    @classmethod
    def generate(cls) -> Self:
        return cls(Ed25519PrivateKey.generate())

    @classmethod
    def read(cls, path: Path, to_sign: bool = False) -> Self:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE).decode("utf-8-sig", "replace").strip().encode() + b"\n"
        try:
            if data.startswith(b"ssh-"):
                key = cls(serialization.load_ssh_public_key(data))
            else:
                key = cls(serialization.load_ssh_private_key(data, None) if b"OPENSSH PRIVATE" in data else data)
        except (SamerunError, ValueError, TypeError, UnsupportedAlgorithm):
            problem = f"{path} is not an Ed25519 key in PEM or OpenSSH form, or it has a passphrase."
            raise SamerunError("bad-key", problem, "`samerun keygen FILE` makes one.") from None
        if to_sign and key._private is None:
            raise SamerunError("bad-key", f"{path} is a public key, which cannot sign.", "Give the private one.")
        return key

    @property
    def id(self) -> str:
        """The fingerprint that `ssh-keygen -l` gives."""
        _, blob = self._public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()
        return "SHA256:" + base64.b64encode(hashlib.sha256(base64.b64decode(blob)).digest()).decode().rstrip("=")

    @property
    def public_bytes(self) -> bytes:
        return self._public.public_bytes_raw()

    def write(self, private: Path, public: Path) -> None:
        """Neither file may exist."""
        assert self._private
        if taken := next(filter(os.path.lexists, (private, public)), None):
            raise SamerunError("key-exists", f"{taken} exists, and a key is never overwritten.", "Name another file.")
        private.parent.mkdir(parents=True, exist_ok=True)
        with open(private, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(self._private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()))
        with open(public, "xb") as file:
            file.write(self._public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
