"""The logical state: the same keys for the same things, whatever the format and the framework called them.

    model.<parameter>
    optimizer.state.<parameter or index>.<slot>
    optimizer.param_groups.<group>.<setting>
    scheduler.<...>

Anything else keeps the key that it was saved under.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from samerun.formats.contents import OPTIMIZER_KEY
from samerun.formats.damage import parsing
from samerun.formats.files.unpickle import Opaque
from samerun.formats.flatten import Leaf, Walk, flatten, label
from samerun.formats.parts import Part
from samerun.formats.tensors import Tensor

NAMES = {
    Part.CONFIG: r".*config\.json|training_args",
    Part.MODEL: r"((diffusion_)?pytorch_|adapter_)?(model|module|net|network|policy|weights|params)"
    r"(_fsdp)?(_\d+)?(_?state)?(_?dict|_sd)?|state_dict",
    Part.OPTIMIZER: r"(.*[_.])?opt(im(izer)?)?s?(_.*)?",
    Part.SCHEDULER: r".*sched.*",
    Part.SCALER: r"(.*_)?(grad)?scaler(_.*)?|mixedprecision.*",
    Part.RNG: r"(.*_)?(rngs?|random|generator_state)(_.*)?",
    Part.DATA: r".*(loader|sampler).*|(data(set)?|dl)_(state|pos|iter|cursor|order|offset).*"
    r"|cursor|batch_(idx|index|in_epoch)|samples_seen|consumed_(train_)?samples",
}
PART_NAME = re.compile("|".join(f"(?P<{part}>{pattern})" for part, pattern in NAMES.items()), re.IGNORECASE)
RENAMED = (Part.MODEL, Part.OPTIMIZER, Part.SCHEDULER)
WRAPPERS = re.compile(
    r"^((module|_orig_mod|_forward_module)\.)+|(?<![^.])(_orig_mod|_(fsdp|checkpoint)_wrapped_module)\."
)
MODULE_TENSOR = re.compile(r"(^|\.)_(parameters|buffers)\.[^.]+$")
MODULE_CONTAINERS = re.compile(r"(?<![^.])_(modules|parameters|buffers)\.")
STATE_KEY = re.compile(r"(?P<optimizer>.+?)\.state\.(?P<parameter>\d+(?=\.)|.+)\.(?P<slot>.+)", re.DOTALL)
MEMBER_KEY = re.compile(r"(?P<optimizer>.+?)\.param_groups\.(?P<group>\d+)\.params\.\d+")
# The slots of torch's optimizers that have the shape of their parameter.
PARAMETER_SHAPED = {
    *("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg", "grad_avg"),
    *("acc_delta", "sum", "ax"),
}


class Entry(msgspec.Struct, gc=False):
    part: Part
    saved_as: str
    leaf: Leaf


State = dict[str, Entry]
Root = tuple[Part, str, Any]


def logical_state(saved: Any, name: str) -> State:
    flatten(saved, name)  # refuses what is past a limit, before anything searches it
    walk, state = Walk(name), State()
    with parsing(name, "checkpoint"):
        roots = _roots(saved)
        counts = Counter(part for part, _, _ in roots)
        for part, root, value in roots:
            alias = str(part) if part in RENAMED and counts[part] == 1 else root
            leaves = walk.take(root, value)
            is_model = part is Part.MODEL
            is_module = is_model and isinstance(value, Opaque) and any(map(MODULE_TENSOR.search, leaves))
            for key, leaf in leaves.items():
                rest, own_part, own_root = key.removeprefix(root).removeprefix("."), part, alias
                if is_module and not (isinstance(leaf, Tensor) and MODULE_TENSOR.search(rest)):
                    own_part, own_root = Part.OTHER if isinstance(leaf, Tensor) else Part.CONFIG, "attributes"
                elif is_model:
                    rest = WRAPPERS.sub("", MODULE_CONTAINERS.sub("", rest) if is_module else rest)
                put(state, f"{own_root}.{rest}" if own_root and rest else own_root or rest, Entry(own_part, key, leaf))
    return _with_plain_parameter_names(state)


def put(state: State, key: str, entry: Entry) -> None:
    """Nothing is lost to another entry that comes to the same key."""
    while key in state:
        key += f"#{len(state)}"
    state[key] = entry


def _roots(saved: Any) -> list[Root]:
    # A dataclass, or a subclass of dict, is parted as a dictionary would be.
    if isinstance(saved, Opaque) and not (saved.args or saved.items or _is_module(saved)):
        contents = [held for held in (saved.entries, saved.state) if held]
        saved = contents[0] if len(contents) == 1 else saved
    if not isinstance(saved, dict) or _is_optimizer(saved):
        return [(Part.OPTIMIZER if _is_optimizer(saved) else Part.MODEL, "", saved)]
    # In one search, since there may be very many keys.
    if all(isinstance(key, str) for key in saved) and OPTIMIZER_KEY.search("/".join(k for k in saved if "." in k)):
        saved = _nested(saved)
    elif all(isinstance(value, Tensor) for value in saved.values()):
        return [(Part.MODEL, "", saved)]
    roots = list(_named_roots(saved, "", 0))
    if any(part is Part.MODEL for part, _, _ in roots):
        return roots
    # With nothing called a model, the tensors that are nothing else are the model.
    weights: dict[str, Any] = {}
    rest = []
    for part, root, value in roots:
        if part is Part.OTHER and root not in weights and _holds_weights(value):
            weights[root] = value
        else:
            rest.append((part, root, value))
    if len(weights) == 1 and not any(isinstance(value, Tensor) for value in weights.values()):
        return [(Part.MODEL, *weights.popitem()), *rest]
    return [(Part.MODEL, "", weights), *rest]


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    """A whole training state that was flattened, as for safetensors, parted by the first word of each key."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        first, _, rest = key.partition(".")
        if rest and first not in flat:
            nested.setdefault(first, {})[rest] = value
        else:
            nested[key] = value
    return nested


def _named_roots(saved: dict[Any, Any], prefix: str, depth: int) -> Iterator[Root]:
    for place, (key, value) in enumerate(saved.items()):
        root, part = prefix + label(key, place), _part_of(key, value)
        if part is Part.OTHER and depth < 2 and isinstance(value, dict) and _has_parts(value):
            yield from _named_roots(value, f"{root}.", depth + 1)
            continue
        # Lightning keeps a list of one optimizer, and Accelerate a dictionary of one model.
        if part in RENAMED and isinstance(value, list | dict) and len(value) == 1:
            ((inner, only),) = value.items() if isinstance(value, dict) else enumerate(value)
            if isinstance(only, dict) and (inner == 0 or _part_of(inner, only) is part):
                root, value = f"{root}.{label(inner, 0)}", only
        yield part, root, value


def _has_parts(saved: dict[Any, Any]) -> bool:
    return any(_part_of(key, value) is not Part.OTHER for key, value in saved.items())


def _part_of(key: Any, value: Any) -> Part:
    if _is_optimizer(value):
        return Part.OPTIMIZER
    found = PART_NAME.fullmatch(key.removesuffix(".pth")) if isinstance(key, str) and len(key) < 100 else None
    part = Part(found.lastgroup or "") if found else Part.OTHER
    if part is Part.MODEL:
        return part if not isinstance(value, Tensor) and _holds_weights(value) else Part.OTHER
    if part in (Part.OPTIMIZER, Part.SCHEDULER, Part.SCALER):
        return part if isinstance(value, dict | list | Opaque) and value else Part.OTHER
    # A string here is a setting, as in `sampler="random"`.
    return Part.OTHER if value is None or isinstance(value, str | bool) else part


def _is_optimizer(value: Any) -> bool:
    return isinstance(value, dict) and "param_groups" in value


def _holds_weights(value: Any, depth: int = 0) -> bool:
    if isinstance(value, Opaque):
        return _holds_weights(value.state, depth + 1) if depth < 8 and not _is_module(value) else _is_module(value)
    if isinstance(value, dict | list) and depth < 4:
        values = value.values() if isinstance(value, dict) else value
        return any(_holds_weights(inner, depth + 1) for inner in itertools.islice(values, 16))
    return isinstance(value, Tensor) and bool(value.shape or depth)


def _is_module(value: Opaque) -> bool:
    return isinstance(value.state, dict) and "_modules" in value.state


def _with_plain_parameter_names(state: State) -> State:
    """Name optimizer state by parameter where the optimizer recorded names, and take wrappers off them."""
    names: dict[tuple[str, str], str] = {}
    if not (held := of_part(state, Part.OPTIMIZER)):
        return state
    for key, entry in held.items():
        if member := MEMBER_KEY.fullmatch(key):
            named = state.pop(key.replace(".params.", ".param_names."), entry)
            names[member["optimizer"], str(entry.leaf)] = str(named.leaf)
    return with_parameter_names(state, names)


def with_parameter_names(state: State, names: dict[tuple[str, str], str]) -> State:
    """Rename the parameters that optimizers refer to. `names` is keyed by optimizer and old name."""

    def renamed(optimizer: str, parameter: str) -> str:
        return WRAPPERS.sub("", names.get((optimizer, parameter), parameter))

    result = State()
    for key, entry in state.items():
        if entry.part is Part.OPTIMIZER:
            if found := STATE_KEY.fullmatch(key):
                key = f"{found[1]}.state.{renamed(found[1], found[2])}.{found[3]}"
            elif (found := MEMBER_KEY.fullmatch(key)) and not isinstance(entry.leaf, Tensor):
                entry = Entry(entry.part, entry.saved_as, renamed(found[1], str(entry.leaf)))
        put(result, key, entry)
    return result


def of_part(state: State, part: Part) -> State:
    return {key: entry for key, entry in state.items() if entry.part is part}


def tensors_of(state: State, *parts: Part) -> dict[str, Tensor]:
    return {
        key: entry.leaf
        for key, entry in state.items()
        if isinstance(entry.leaf, Tensor) and (not parts or entry.part in parts)
    }


def plain(leaf: Leaf) -> Leaf:
    """A tensor of no dimensions as its number, since a count is saved now one way and now the other."""
    number = leaf.item() if isinstance(leaf, Tensor) and not leaf.shape else None
    return leaf if number is None else number
