"""The envelope of a manifest: a digest that shows damage, and a signature that shows an author."""

import hmac
from typing import Any, Literal

import msgspec

from samerun.errors import SamerunError
from samerun.store.manifest import HASHES, SCHEMA, Algorithm, Manifest
from samerun.store.problems import Damaged

SHORTEST_SECRET = 16


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal["samerun-store"]
    algorithm: Algorithm
    digest: str
    signature: str
    manifest: msgspec.Raw


class Schema(msgspec.Struct):
    schema: int


class Hmac:
    name = "hmac-sha256"

    def __init__(self, secret: bytes) -> None:
        if len(secret) < SHORTEST_SECRET:
            raise SamerunError("bad-key", f"An HMAC key needs at least {SHORTEST_SECRET} bytes.")
        self._secret = secret

    def sign(self, body: bytes) -> str:
        return hmac.new(self._secret, body, "sha256").hexdigest()

    def accepts(self, body: bytes, signature: str) -> bool:
        return hmac.compare_digest(self.sign(body).encode(), signature.encode())


class Ed25519:
    name = "ed25519"

    def __init__(self, key: Any) -> None:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ed25519

        try:
            if isinstance(key, bytes) and b"PUBLIC KEY" in key:
                key = serialization.load_pem_public_key(key)
            elif isinstance(key, bytes):
                key = serialization.load_pem_private_key(key, None)
        except (ValueError, TypeError) as error:
            raise SamerunError("bad-key", f"The PEM key cannot be read: {error}") from None
        if not isinstance(key, ed25519.Ed25519PrivateKey | ed25519.Ed25519PublicKey):
            raise SamerunError("bad-key", f"A key is bytes or an Ed25519 key, not {type(key).__name__}.")
        self._private = key if isinstance(key, ed25519.Ed25519PrivateKey) else None
        self._public = key.public_key() if isinstance(key, ed25519.Ed25519PrivateKey) else key

    def sign(self, body: bytes) -> str:
        if self._private is None:
            raise SamerunError("bad-key", "A public key can read a store, but cannot write to it.")
        return self._private.sign(body).hex()

    def accepts(self, body: bytes, signature: str) -> bool:
        from cryptography.exceptions import InvalidSignature

        try:
            self._public.verify(bytes.fromhex(signature), body)
        except (InvalidSignature, ValueError):
            return False
        return True


Signer = Hmac | Ed25519


def signer_for(key: object) -> Signer | None:
    if key is None:
        return None
    return Hmac(key) if isinstance(key, bytes) and b"-----BEGIN" not in key else Ed25519(key)


def _digest(algorithm: str, signature: str, body: bytes) -> str:
    # Covers the signature too, so that a flipped bit in it reads as damage and not as forgery.
    return str(HASHES[algorithm](signature.encode() + body).hexdigest())


def seal(manifest: Manifest, signer: Signer | None) -> bytes:
    body = msgspec.json.encode(manifest)
    signature = signer.sign(body) if signer else ""
    digest = _digest(manifest.algorithm, signature, body)
    return msgspec.json.encode(Envelope("samerun-store", manifest.algorithm, digest, signature, msgspec.Raw(body)))


def rehashed(data: bytes) -> bytes:
    """An edited manifest with a digest to match, as anyone could make it. Its signature stays as it was."""
    envelope = msgspec.json.decode(data, type=Envelope)
    envelope.digest = _digest(envelope.algorithm, envelope.signature, bytes(envelope.manifest))
    return msgspec.json.encode(envelope)


def unseal(data: bytes, name: str, signer: Signer | None) -> Manifest:
    try:
        envelope = msgspec.json.decode(data, type=Envelope)
        body = bytes(envelope.manifest)
        if _digest(envelope.algorithm, envelope.signature, body) != envelope.digest:
            raise Damaged(problem="its manifest does not match its digest")
        if signer and not signer.accepts(body, envelope.signature):
            seen = "was not signed with this key" if envelope.signature else "is not signed"
            raise SamerunError("bad-signature", f"The manifest of {name} {seen}.")
        if (schema := msgspec.json.decode(body, type=Schema).schema) != SCHEMA:
            problem = f"{name} has format version {schema}, and this samerun reads version {SCHEMA}."
            raise SamerunError("unknown-schema", problem, "Upgrade samerun.")
        manifest = msgspec.json.decode(body, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(problem=f"its manifest cannot be read ({error})") from None
    if manifest.id != name:
        raise SamerunError("foreign-checkpoint", f"The manifest filed as {name} belongs to {manifest.id}.")
    if f"-step{manifest.step}-" not in name:
        raise Damaged(problem=f"its manifest gives step {manifest.step}")
    manifest.check_coverage()
    return manifest
