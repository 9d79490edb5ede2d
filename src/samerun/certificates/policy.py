"""What a job must show to be certified: a built-in profile, or a TOML file that changes one."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from samerun.drills.record import CRASHES, FAMILIES
from samerun.drills.settings import NOTICES
from samerun.errors import SamerunError
from samerun.files import read_saved
from samerun.text import suggestion

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=0, le=10**9)]


class Policy(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="kebab"):
    """Defaults are left out of its JSON, so that a new key does not change an old policy's digest."""

    evidence: Literal["bitwise", "close", "statistical", "samples"] = "bitwise"
    """The weakest that will do."""
    tolerance: Positive | None = None
    repeats: Annotated[int, Meta(ge=3, le=1000)] | None = None
    drills: tuple[str, ...] = ()
    """Families that must run and pass."""
    drills_if_applicable: tuple[str, ...] = ()
    """Families that must pass unless the job has no such thing, as one file has no manifest."""
    states: Count | None = None
    notice: str | None = None
    grace_seconds: Positive | None = None
    saved_in_time: bool = False
    most_steps_lost: Count | None = None
    longest_recovery_seconds: Positive | None = None
    code: tuple[str, ...] = ()
    """Globs of the files to bind, in place of those that would be found."""

    @property
    def families(self) -> tuple[str, ...]:
        return (*self.drills, *self.drills_if_applicable)


# Only what every job with a checkpoint can be put through is required outright.
_EXACT = {
    "drills": ["kill-in-save", "power-loss", "disk-full", "kill-in-restore", "missing", "truncate", "bit-flip"],
    "drills-if-applicable": ["wrong-generation", "manifest", "dependency", "version", "missing-key"],
}
PROFILES: dict[str, dict[str, Any]] = {"exact": _EXACT, "spot": _EXACT | {"drills": [*_EXACT["drills"], "preempt"]}}
_KEYS = ("profile", *Policy.__struct_encode_fields__)
_LISTS = ("drills", "drills-if-applicable", "code")


def read_policy(name: str) -> Policy:
    """`name` is a profile, or else a file."""
    if name in PROFILES:
        return _resolved({"profile": name})
    try:
        if not Path(name).exists():
            _expect_one_of(PROFILES, name, "file or profile")
        table = tomllib.loads(read_saved(Path(name)))
        dashed = {key.replace("_", "-"): value for key, value in table.items()}
        if len(dashed) < len(table):
            raise ValueError("a key is given twice, with dashes and with underscores")
        return _resolved(dashed)
    except (OSError, ValueError, RecursionError) as error:
        problem, _, advice = str(error).partition("\n")
        raise SamerunError("bad-policy", f"Cannot use the policy {name}: {problem}.", advice) from None


def _resolved(table: dict[str, Any]) -> Policy:
    for key in table:
        _expect_one_of(_KEYS, key, "key")
    _expect_one_of(PROFILES, profile := str(table.pop("profile", "exact")), "profile")
    table |= {key: [table[key]] for key in _LISTS if isinstance(table.get(key), str)}
    policy = msgspec.convert(table if "drills" in table else PROFILES[profile] | table, Policy)
    for family in policy.families:
        _expect_one_of(FAMILIES, family, "family of drills")
    if policy.notice is not None:
        _expect_one_of(NOTICES, policy.notice, "notice")
    _expect_no_idle_key(policy)
    # In one order, so that one policy has one digest.
    return msgspec.structs.replace(
        policy,
        drills=tuple(family for family in FAMILIES if family in policy.drills),
        drills_if_applicable=tuple(f for f in FAMILIES if f in policy.drills_if_applicable and f not in policy.drills),
    )


def _expect_one_of(known: Collection[str], word: str, what: str) -> None:
    if word not in known:
        advice = suggestion(word.lower(), known, "Choose from")
        raise ValueError(f"{word!r} is no {what}\n{advice}")


def _expect_no_idle_key(policy: Policy) -> None:
    """A limit that nothing is measured against would always hold."""
    if (policy.evidence == "close") != (policy.tolerance is not None):
        raise ValueError('tolerance and evidence = "close" go together')
    if (policy.evidence == "statistical") != (policy.repeats is not None):
        raise ValueError('repeats and evidence = "statistical" go together')
    if (policy.notice or policy.grace_seconds or policy.saved_in_time) and "preempt" not in policy.drills:
        raise ValueError('notice, grace-seconds and saved-in-time need "preempt" in drills, or profile = "spot"')
    if policy.most_steps_lost is not None and not set(policy.drills) & set(CRASHES):
        raise ValueError(f"most-steps-lost needs one of these in drills: {', '.join(CRASHES)}")
    if policy.longest_recovery_seconds and not policy.drills:
        raise ValueError("longest-recovery-seconds needs a family in drills")
