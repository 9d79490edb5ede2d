"""Lists of SHA-256 digests kept beside a checkpoint: `sha256sum` output, or the same in JSON."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samerun.formats.checkpoint import Checkpoint, Finding
from samerun.formats.damage import parsing
from samerun.formats.files.dispatch import MAX_JSON, read_json
from samerun.formats.span import Span

MANIFESTS = ("SHA256SUMS", "checksums.sha256", "checksums.json", "manifest.json")
DIGEST = re.compile(r"(?:sha256:)?([0-9a-fA-F]{64})")
LINE = re.compile(r"^([0-9a-fA-F]{64})(?: [ *](.+?))?\r?$", re.MULTILINE)


def attach_manifest(checkpoint: Checkpoint, path: Path) -> None:
    """Give the checkpoint a `verify`, if a manifest lists any of its files."""
    folder, is_file = (path, False) if path.is_dir() else (path.parent, True)
    digests: dict[str, str] = {}
    for name in (*MANIFESTS, f"{path.name}.sha256"):
        if (folder / name).is_file():
            # A manifest beside a file may be about other things, and is not the file's fault.
            with (Checkpoint("") if is_file else checkpoint).noting_damage():
                digests |= _read_digests(Span.of_file(folder / name), path.name)
    if is_file:
        digests = {name: digest for name, digest in digests.items() if name == path.name}

    def verify() -> Iterator[Finding]:
        scratch = Checkpoint("")
        for name, expected in digests.items():
            with scratch.noting_damage():
                digest = hashlib.sha256()
                for block in scratch.open(folder, name).blocks():
                    digest.update(block)
                if digest.hexdigest() != expected.lower():
                    yield Finding("wrong-digest", f"{name} does not have the SHA-256 that the manifest lists.")
        yield from scratch.faults

    if digests:
        checkpoint.verify = verify
        checkpoint.unlisted = sorted({str(file.relative_to(folder)) for file in checkpoint.files} - digests.keys())


def is_manifest(path: Path) -> bool:
    """A job may keep its own state under such a name."""
    return path.name in MANIFESTS and path.is_file() and bool(_read_digests(Span.of_file(path), path.name))


def _read_digests(span: Span, own_name: str) -> dict[str, str]:
    with parsing(span.name, "manifest"):
        if span.name.endswith(".json"):
            pairs = list(_in_json(read_json(span), ""))
        else:
            lines = LINE.findall(span.read(0, MAX_JSON).decode("utf-8-sig", "replace"))
            pairs = [(name or own_name, digest) for digest, name in lines]
    return {name.removeprefix("./"): digest for name, digest in pairs if name not in MANIFESTS}


def _in_json(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """`{FILE: DIGEST}`, `{FILE: {"sha256": DIGEST}}` or `{"path": FILE, "sha256": DIGEST}`, at any depth."""
    if isinstance(value, str) and "." in name and (found := DIGEST.fullmatch(value)):
        yield name, found[1]
    elif isinstance(value, dict) and "sha256" in value:
        yield from _in_json(value["sha256"], str(value.get("path") or value.get("name") or name))
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else (("", item) for item in value):
            yield from _in_json(inner, key)
