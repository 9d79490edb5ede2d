"""An in-toto Statement v1 in a DSSE v1 envelope."""

import base64
import hashlib
from collections.abc import Iterable
from typing import Generic, Literal, Self, TypeVar

import msgspec
from msgspec import Struct

from samerun.certificates.keys import Key

PAYLOAD_TYPE = "application/vnd.in-toto+json"
Predicate = TypeVar("Predicate")


class Digest(Struct, frozen=True):
    sha256: str


class Resource(Struct, frozen=True):
    name: str
    digest: Digest

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        return cls(name, Digest(hashlib.sha256(data).hexdigest()))


class Statement(Struct, Generic[Predicate], kw_only=True, rename="camel"):
    type: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(
        name="_type", default="https://in-toto.io/Statement/v1"
    )
    subject: list[Resource]
    predicate_type: str
    predicate: Predicate


class Signature(Struct):
    sig: str
    keyid: str = ""
    """Only a hint: it is not signed."""


class Envelope(Struct, rename="camel"):
    payload_type: str
    payload: str
    signatures: list[Signature]

    @classmethod
    def around(cls, statement: Statement[Predicate], key: Key) -> Self:
        payload = msgspec.json.encode(statement)
        signature = bytes.fromhex(key.sign(signed_bytes(PAYLOAD_TYPE, payload)))
        encoded = (base64.b64encode(data).decode() for data in (payload, signature))
        return cls(PAYLOAD_TYPE, next(encoded), [Signature(next(encoded), key.id)])

    @property
    def body(self) -> bytes:
        """Not to be trusted without a `signer`."""
        return _decoded(self.payload)

    def signer(self, trusted: Iterable[Key]) -> Key | None:
        message = signed_bytes(self.payload_type, self.body)
        signatures = [_decoded(signature.sig).hex() for signature in self.signatures]
        return next((key for key in trusted for signature in signatures if key.accepts(message, signature)), None)


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def _decoded(text: str) -> bytes:
    """DSSE allows both base64 alphabets. What is in neither matches no signature."""
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return b""
