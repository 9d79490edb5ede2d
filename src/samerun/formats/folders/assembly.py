"""A folder of files as one checkpoint: Hugging Face Trainer, PEFT, Accelerate, or anyone's own."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from samerun.errors import SamerunError
from samerun.formats.checkpoint import Checkpoint, Finding
from samerun.formats.damage import Damaged, parsing
from samerun.formats.files.dispatch import read_json, recognise
from samerun.formats.folders import dcp, zero
from samerun.formats.folders.manifests import is_manifest
from samerun.formats.span import Span

MAX_DEPTH = 2
TRAINER = "Hugging Face Trainer"
FRAMEWORKS = {
    "trainer_state.json": TRAINER,
    "random_states_0.pkl": "Accelerate",
    "adapter_config.json": "PEFT",
    "config.json": "Hugging Face",
}
WEIGHTS = re.compile(r"((diffusion_)?pytorch_|adapter_)?model(_fsdp(_0)?)?([.-]|$)")
TENSOR_FILE = re.compile(
    r".*(\.(pth?|ckpt|safetensors|pkl|np[yz])|(model|optimizer|scheduler|args).*\.bin)(\.(gz|bz2|xz))?$"
)
STATE_JSON = re.compile(r"(?!tokenizer\.|vocab|special_tokens|added_tokens|.*(results|logs?)\.).*\.json$")
SHARD = re.compile(r"(.*model.*)-\d{5}-of-\d{5}(\.bin|\.safetensors)$")
NOT_A_PART = re.compile(rf"{SHARD.pattern}|.*\.(distcp|index\.json)$")
ONE_OF_SEVERAL = re.compile(r"(?<!custom_)(checkpoint|ckpt|step|epoch|iter|version)[-_=]?\d|^(best|last)\b")


def read_folder(folder: Path, depth: int = 0) -> Checkpoint:
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    names = {path.name for path in entries}
    has_weights = any(map(_is_weights, entries))
    checkpoint = _read_sharded(folder, names)
    with checkpoint.noting_damage():
        _read_indexes(checkpoint, folder, names)
    done = {folder / file.relative_to(folder).parts[0] for file in checkpoint.files}
    rest = [path for path in entries if path not in done and not NOT_A_PART.match(path.name)]
    saves = [path for path in rest if ONE_OF_SEVERAL.search(path.name) and _may_hold_tensors(path)]
    if saves and (has_weights or done):
        checkpoint.notes.append(f"Not read, as other checkpoints: {', '.join(path.name for path in saves)}.")
        rest = sorted(set(rest) - set(saves))
    elif len({"".join(re.findall(r"\d", path.name)) or path.name for path in saves}) > 1:
        problem = f"{folder} holds several checkpoints, such as {saves[0].name} and {saves[-1].name}."
        raise SamerunError("several-checkpoints", problem, "Name one of them.")
    for path in rest:
        with checkpoint.noting_damage():
            if not path.is_dir():
                _add_file(checkpoint, path)
            elif depth < MAX_DEPTH:
                _add_folder(checkpoint, path, depth, has_weights)
            else:
                checkpoint.notes.append(f"Not read, as more than {MAX_DEPTH} folders down: {path.name}.")
    if checkpoint.format == "folder":
        checkpoint.format = next((kind for name, kind in FRAMEWORKS.items() if name in names), "folder")
        checkpoint.faults += _missing_parts(
            checkpoint, folder, names, has_weights or any(map(_is_weights, checkpoint.files))
        )
    return checkpoint


def _is_weights(path: Path) -> bool:
    is_named_so = WEIGHTS.match(path.name) and not ONE_OF_SEVERAL.search(path.name)
    return bool(is_named_so) and (_may_hold_tensors(path) or path.name.endswith(".index.json"))


def _may_hold_tensors(path: Path) -> bool:
    return path.is_dir() or bool(TENSOR_FILE.match(path.name))


def _read_sharded(folder: Path, names: set[str]) -> Checkpoint:
    if dcp.matches(folder):
        return dcp.read(folder)
    if any(name.endswith(".distcp") for name in names):
        raise Damaged("missing-shard", f"{folder} has DCP shards but no .metadata.", "The save did not finish.")
    if zero.matches(folder):
        return zero.read(folder)
    checkpoint = Checkpoint("folder")
    if "latest" in names and (folder / "latest").is_file() and any(folder.glob("*/*_states.pt")):
        tag = checkpoint.open(folder, "latest").read(0, 255).decode(errors="replace").strip()
        if not (folder / tag).is_dir() or Path(tag).name != tag or tag in ("", ".."):
            raise Damaged("missing-shard", f"{folder / 'latest'} names {tag!r}, which is no folder beside it.")
        checkpoint = read_folder(folder / tag, MAX_DEPTH)
        checkpoint.notes.append(f"Read {tag}, which `latest` names.")
        if "trainer_state.json" in names and any(map(WEIGHTS.match, names)):
            checkpoint.state["master_weights"] = checkpoint.state.pop("model", None)
    elif any(name.endswith("_model_states.pt") for name in names):
        checkpoint.notes.append("Model-parallel DeepSpeed shards are read file by file, and not put together.")
    return checkpoint


def _add(checkpoint: Checkpoint, name: str, state: Any) -> None:
    """Under the name without its suffix, so that `model.bin` and `model.safetensors` are one thing."""
    key = name if name.endswith("config.json") else Path(name).stem
    while key in checkpoint.state:
        key += Path(name).suffix or "/"
    checkpoint.state[key] = state


def _add_file(checkpoint: Checkpoint, path: Path) -> None:
    if is_manifest(path):
        return
    if STATE_JSON.match(path.name):
        _add(checkpoint, path.name, read_json(checkpoint.open(path.parent, path.name)))
    elif TENSOR_FILE.match(path.name) or (path.is_file() and _is_checkpoint(Span.of_file(path))):
        _add(checkpoint, path.name, checkpoint.load_part(checkpoint.open(path.parent, path.name)))
    elif path.suffix not in (".md", ".py"):
        checkpoint.notes.append(f"Not read, as no checkpoint file: {path.name}.")


def _is_checkpoint(span: Span) -> bool:
    head = span.read(0, 256)
    return recognise(head) in ("safetensors", "pickle") or (recognise(head) == "zip" and b"/data.pkl" in head)


def _add_folder(checkpoint: Checkpoint, path: Path, depth: int, has_weights: bool) -> None:
    try:
        inner = read_folder(path, depth + 1)
    except SamerunError as error:
        if error.slug != "several-checkpoints" or not has_weights:
            raise
        checkpoint.notes.append(f"Not read, as other checkpoints: {path.name}.")
        return
    if inner.files:
        _add(checkpoint, path.name, inner.state)
    checkpoint.notes += inner.notes
    checkpoint.faults += inner.faults
    checkpoint.files += inner.files
    checkpoint.checksums += inner.checksums
    checkpoint.about = inner.about | checkpoint.about


def _read_indexes(checkpoint: Checkpoint, folder: Path, names: set[str]) -> None:
    """Hugging Face's sharded weights: numbered files, and an index of which tensor is in which."""
    indexes = {name for name in names if name.endswith(".index.json")}
    for index in sorted(indexes):
        listed, tensors = defaultdict(set), dict[str, Any]()
        with parsing(index, "index of shards"):
            for key, shard in read_json(checkpoint.open(folder, index))["weight_map"].items():
                listed[shard].add(key)
            for shard, keys in listed.items():
                with checkpoint.noting_damage():
                    held = checkpoint.load_part(checkpoint.open(folder, shard))
                    checkpoint.faults += _against_index(shard, set(held), keys, tensors)
                    tensors |= held
        _add(checkpoint, index.removesuffix(".index.json"), tensors)
    read = {file.name for file in checkpoint.files}
    for shard in filter(None, map(SHARD.match, sorted(names - read))):
        if f"{shard[1]}{shard[2]}.index.json" in indexes or shard[1] + shard[2] in names:
            checkpoint.notes.append(f"{shard[0]} is in no index, and was not read.")
        else:
            raise Damaged("missing-shard", f"{shard[0]} is a shard, but its index is missing.")


def _against_index(shard: str, held: set[str], listed: set[str], earlier: dict[str, Any]) -> list[Finding]:
    problems = {
        "uncovered-shards": (listed - held, "lacks {}, which the index places in it"),
        "overlapping-shards": (held & earlier.keys(), "holds {}, which another shard holds too"),
        "wrong-shard": (held - listed - earlier.keys(), "holds {}, which the index does not place in it"),
    }
    return [Finding(slug, f"{shard} {say.format(min(keys))}.") for slug, (keys, say) in problems.items() if keys]


def _missing_parts(checkpoint: Checkpoint, folder: Path, names: set[str], has_weights: bool) -> list[Finding]:
    """What the framework always writes along with the files that are here."""
    stems = {re.sub(r"(_\d+)?(\..*)?$", "", name) for name in names}
    needed = set()
    if checkpoint.format == TRAINER and stems & {"optimizer", "scheduler", "rng_state"}:
        needed = {"optimizer", "scheduler", "rng_state"}
    elif {"training_args", "rng_state"} <= stems:
        needed = {"trainer_state"}
    elif checkpoint.format == "Accelerate" and "scheduler" in stems:
        needed = {"optimizer"}
    is_trained = checkpoint.format in (TRAINER, "Accelerate", "PEFT")
    missing = sorted(needed - stems) + (["model"] if is_trained and not has_weights else [])
    ranks = {int(found[1]) for name in names if (found := re.match(r"(?:rng_state|random_states)_(\d+)\.", name))}
    if ranks:
        checkpoint.about["world_size"] = max(ranks) + 1
        missing += [f"RNG state of rank {rank}" for rank in range(len(ranks)) if rank not in ranks]
    return [Finding("missing-part", f"The {part} file is missing from {folder}.") for part in missing]
