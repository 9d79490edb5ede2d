"""Put a cause into words: what happened to it, and the fix in the job's own framework."""

import re

from samerun.probe import adapters
from samerun.probe.adapters import pytorch
from samerun.result import Cause

_ACCESSORS = {
    "rng.torch": ("torch.get_rng_state()", "torch.set_rng_state()"),
    "rng.cuda": ("torch.cuda.get_rng_state()", "torch.cuda.set_rng_state()"),
    "rng.python": ("random.getstate()", "random.setstate()"),
    "rng.numpy": ("np.random.get_state()", "np.random.set_state()"),
    "torch.Generator": ("{name}.get_state()", "{name}.set_state()"),
    "numpy.RandomState": ("{name}.get_state()", "{name}.set_state()"),
    "numpy.Generator": ("{name}.bit_generator.state", "{name}.bit_generator.state = ..."),
    "random.Random": ("{name}.getstate()", "{name}.setstate()"),
    "optimizer-settings": ("all that the rate is worked out from", "the rest of the checkpoint"),
    "value": ("{name}", "{name} = ..."),
}
_STATE_DICT = ("{name}.state_dict()", "{name}.load_state_dict()")

_WHAT_HAPPENED = {
    None: "lost",
    "never-saved": "never saved",
    "not-restored": "saved but not restored",
    "overwritten": "restored, and then changed at {spoiled_at}",
    "saved-early": "saved before being brought up to date",
    "lost-precision": "restored with lost precision",
    "wrong-parameter": "restored onto the wrong parameters",
}
_FIX_BY_MANNER = {
    "overwritten": "restore it after {spoiled_at}, or keep that line from changing it",
    "saved-early": "move the save{save} to after the line that updates it, and see that it is saved and restored",
    "lost-precision": "save it at full precision{save}, and make sure that loading does not cast it",
    "wrong-parameter": "give the optimizer its parameters in the order that they had when it was saved{load}",
}
IN_A_LIBRARY = "restore it as the first step after a resume begins, since the library changes it at {spoiled_at}"


def summary(subject: str, cause: Cause, count: int) -> str:
    return (
        f"{subject} {'is' if count == 1 else 'are'} {_WHAT_HAPPENED[cause.manner].format(spoiled_at=cause.spoiled_at)}"
    )


def fix(
    cause: Cause, name: str, access: str, framework: str | None, saved_at: str | None, loaded_at: str | None
) -> str:
    """`access` says how the state is got at: a part, a generator's type, or `batches`."""
    name = re.sub(r"\.(\d+)\b", r"[\1]", name)  # A numbered module is no attribute.
    get, put = (text.format(name=name) for text in _ACCESSORS.get(access, _STATE_DICT))
    own, usual = adapters.named(framework).fixes if framework else {}, pytorch.ADAPTER.fixes
    key = access if access in usual else cause.kind
    template = _FIX_BY_MANNER.get(cause.manner or "") or own.get(key) or usual.get(key) or own.get("*")
    if template is None:
        template = "restore it with {set}{load}" if cause.manner == "not-restored" else usual["*"]
    return template.format(
        name=name,
        get=get,
        set=put,
        spoiled_at=cause.spoiled_at,
        save=f" at {saved_at}" if saved_at else "",
        load=f" after {loaded_at}" if loaded_at else "",
    )
