import base64
import shutil
import stat
import subprocess

import msgspec
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from samerun.certificates.envelope import Envelope, Resource, Signature, Statement, signed_bytes
from samerun.certificates.keys import Key
from samerun.cli import main
from samerun.errors import SamerunError
from samerun.record import to_json

STATEMENT = Statement(subject=[Resource.of("é.py", b"abc")], predicate_type="urn:test", predicate={"a": "???>>>~~~"})
PLAIN = serialization.NoEncryption()


def keygen(path):
    return CliRunner().invoke(main, ["keygen", str(path)])


def test_the_signed_bytes_are_those_of_the_specification():
    assert signed_bytes("text/é", b"two words") == "DSSEv1 7 text/é 9 two words".encode()


def test_the_envelope_holds_an_in_toto_statement():
    written = msgspec.json.decode(to_json(Envelope.around(STATEMENT, Key.generate())))
    assert written["payloadType"] == "application/vnd.in-toto+json"
    digest = {"sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}
    assert msgspec.json.decode(base64.b64decode(written["payload"])) == {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "é.py", "digest": digest}],
        "predicateType": "urn:test",
        "predicate": STATEMENT.predicate,
    }


def test_only_the_signing_key_and_the_signed_contents_are_accepted():
    key, other = Key.generate(), Key.generate()
    envelope = Envelope.around(STATEMENT, key)
    assert envelope.signer([other, key]) is key
    assert envelope.signer([other]) is None
    forged = Signature(Envelope.around(STATEMENT, other).signatures[0].sig, key.id)
    changes = {"payload": "e30=", "payload_type": "text/plain", "signatures": [forged, Signature("é!")]}
    for field, value in changes.items():
        assert msgspec.structs.replace(envelope, **{field: value}).signer([key]) is None


def test_url_safe_base64_is_accepted():
    key = Key.generate()
    envelope = Envelope.around(STATEMENT, key)
    safe = base64.urlsafe_b64encode(envelope.body).decode().rstrip("=")
    assert "-" in safe or "_" in safe
    assert msgspec.structs.replace(envelope, payload=safe).signer([key]) is key


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_openssl_accepts_the_key_and_the_signature(tmp_path):
    keygen(tmp_path / "key")
    envelope = Envelope.around(STATEMENT, Key.read(tmp_path / "key"))
    (tmp_path / "message").write_bytes(signed_bytes(envelope.payload_type, envelope.body))
    (tmp_path / "signature").write_bytes(base64.b64decode(envelope.signatures[0].sig))
    words = "openssl pkeyutl -verify -pubin -inkey key.pub -rawin -in message -sigfile signature"
    assert subprocess.run(words.split(), cwd=tmp_path).returncode == 0


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_a_key_from_ssh_keygen_keeps_its_fingerprint(tmp_path):
    made = subprocess.check_output(["ssh-keygen", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], text=True)
    assert Key.read(tmp_path / "key").id == Key.read(tmp_path / "key.pub").id in made.split()


def test_a_new_key_is_private_and_never_overwrites(tmp_path):
    assert keygen(tmp_path / "key").exit_code == 0
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600
    before = (tmp_path / "key").read_bytes()
    (tmp_path / "other.pub").write_text("mine")
    for name in ("key", "other"):
        refused = keygen(tmp_path / name)
        assert refused.exit_code == 2 and "[key-exists]" in refused.output
    assert (tmp_path / "key").read_bytes() == before and not (tmp_path / "other").exists()


@pytest.mark.parametrize("resave", [bytes, bytes.strip, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")])
def test_keys_read_the_same_in_every_form(tmp_path, resave):
    made = ed25519.Ed25519PrivateKey.generate()
    for data in (
        made.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, PLAIN),
        made.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, PLAIN),
        made.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
        made.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b" me@host\n",
    ):
        (tmp_path / "key").write_bytes(resave(data))
        assert Key.read(tmp_path / "key").public_bytes == made.public_key().public_bytes_raw()


def test_what_cannot_sign_is_refused(tmp_path):
    made = ed25519.Ed25519PrivateKey.generate()
    for data in (
        b"",
        b"\xff" * 100,
        ec.generate_private_key(ec.SECP256R1()).private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, PLAIN),
        made.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")),
        made.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH),
    ):
        (tmp_path / "key").write_bytes(data)
        with pytest.raises(SamerunError, match="bad-key"):
            Key.read(tmp_path / "key", to_sign=True)
