"""The process that plays scenarios on an adapter. It imports the adapter once, and forks for each life of a buffer.

It never makes a buffer itself, so nothing but the saved folder passes from one life to the next.
"""

import asyncio
import contextlib
import gc
import importlib.util
import inspect
import operator
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from samerun.rl.scenarios import Scenario

LIFE_SECONDS = 120


class Source(Struct):
    """Where an adapter is."""

    file: str
    module: str
    name: str
    path: list[str]
    shunned: str | None = None
    """For a baseline: the working tree, from which nothing may be imported."""


class Recovery(Struct):
    held: list[int] = []
    stored: list[int] | None = None
    error: str | None = None


def serve() -> None:
    """Reads a `Source` and then requests, a line each, and answers each with a `Recovery`."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    source = msgspec.json.decode(requests.readline(), type=Source)
    try:
        adapter, failure = _load(source), None
    except BaseException:
        adapter, failure = None, Recovery(error=traceback.format_exc())
    gc.freeze()  # Or each fork would copy the heap to collect it.
    for line in requests:
        scenario, sampler = msgspec.json.decode(line, type=tuple[Scenario, str])
        answers.write(msgspec.json.encode(failure or _play(source, adapter, scenario, sampler)) + b"\n")


def _load(source: Source) -> Any:
    sys.path[:] = source.path
    spec = importlib.util.spec_from_file_location(source.module, source.file)
    assert spec and spec.loader
    sys.modules[source.module] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return operator.attrgetter(source.name)(module)


def _play(source: Source, adapter: Any, scenario: Scenario, sampler: str) -> Recovery:
    async def live(number: int, folder: Path) -> Recovery:
        buffer, recovery = adapter(sampler, scenario.lag, scenario.group_size), Recovery()
        if number:
            recovery.held = _ids(await _done(buffer.restore(folder)), "restore")
            stored = await _done(buffer.stored(folder)) if hasattr(buffer, "stored") else None
            recovery.stored = None if stored is None else _ids(stored, "stored")
        else:
            for step in _steps(buffer, scenario):
                await _done(step)
        if number < scenario.restarts:
            await _done(buffer.save(folder))
        _refuse_imports_from(source.shunned)
        return recovery

    with tempfile.TemporaryDirectory() as folder:
        for number in range(scenario.restarts + 1):
            if (recovery := _in_new_process(live, number, Path(folder))).error:
                break
    return recovery


def _steps(buffer: Any, scenario: Scenario) -> Iterator[object]:
    """The groups' rollouts are interleaved, and the last reserved is the first to finish."""
    for group in scenario.groups:
        yield buffer.reserve(group.id, group.version, group.target_step)
    for rollout in range(scenario.group_size):
        for group in reversed(scenario.groups):
            if rollout < group.finished:
                yield buffer.finish(group.id, rollout)
            if rollout + 1 == group.finished == scenario.group_size:
                yield buffer.commit(group.id)
    if evicted := scenario.having("evicted"):
        yield buffer.evict(evicted)
    if trained := scenario.having("trained"):
        yield buffer.select(trained)


async def _done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def _ids(groups: Any, method: str) -> list[int]:
    try:
        return [operator.index(group) for group in groups]
    except TypeError as error:
        raise TypeError(f"{method}() must return the numbers of groups: {error}") from None


def _refuse_imports_from(tree: str | None) -> None:
    """A baseline that ran today's code would excuse every regression."""
    for name, module in list(sys.modules.items()) if tree else ():
        file = Path(vars(module).get("__file__") or "/") if inspect.ismodule(module) else Path("/")
        is_installed = {"site-packages", "dist-packages"} & {*file.parts} or file.is_relative_to(sys.base_prefix)
        if (
            tree
            and file.is_relative_to(tree)
            and not is_installed
            and name.partition(".")[0] not in ("samerun", "__main__")
        ):
            raise ImportError(f"The baseline imported {name} from the working tree, and not from the git ref.")


def _in_new_process(live: Callable[..., Any], *arguments: object) -> Recovery:
    with tempfile.TemporaryFile(buffering=0) as answer:
        if not (child := os.fork()):
            try:
                os.setpgid(0, 0)
                signal.alarm(LIFE_SECONDS)
                answer.write(msgspec.json.encode(asyncio.new_event_loop().run_until_complete(live(*arguments))))
            except BaseException:
                answer.write(msgspec.json.encode(Recovery(error=traceback.format_exc())))
            finally:
                os._exit(0)  # As a kill would: what was not saved is gone.
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        answer.seek(0)
        if text := answer.read():
            return msgspec.json.decode(text, type=Recovery)
    ended = f"took over {LIFE_SECONDS} s" if status == -signal.SIGALRM else f"died with status {status}"
    return Recovery(error=f"The adapter's process {ended}.")


if __name__ == "__main__":
    serve()
