"""Real SIGKILLs of forked writers. Set SAMERUN_KILLS=1000 for a long run of the random ones."""

import itertools
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import samerun
from samerun.store.problems import Damaged

FILE_CALLS = {"open", "write", "fsync", "replace", "unlink", "mkdir"}
POLICY = samerun.Retention(last=2)


def state_at(step):
    """Too small for torch to use its thread pool, which does not survive a fork."""
    values = {"frozen": 0.5, "slow": step // 3, "fast": -step}
    return {name: torch.full((20_000,), float(value)) for name, value in values.items()}


def restored_step(store):
    state = state_at(999_999)
    step = store.restore(state)
    assert step is None or all(map(torch.equal, state.values(), state_at(step).values()))
    return step


def fork(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def was_killed(pid):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def killed_at_call(number, work):
    """Do the work in a process that dies just before this file operation. False if it made fewer."""
    calls = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in FILE_CALLS and next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    return was_killed(fork(lambda: (sys.setprofile(watch), work())))


@pytest.mark.parametrize("earlier", [0, 4])
def test_a_kill_before_any_file_operation_loses_nothing(tmp_path, earlier):
    outcomes = set()
    for number in itertools.count():
        store = samerun.Store(folder := tmp_path / str(number), retention=POLICY)
        for step in range(1, earlier + 1):
            store.save(step, state_at(step))
        if not killed_at_call(number, lambda store=store: store.save(earlier + 1, state_at(earlier + 1))):
            break
        store = samerun.Store(folder, retention=POLICY)
        outcomes.add(restored_step(store) or 0)
        for found in store.checkpoints():
            store.verify(found)
        store.save(9, state_at(9))
        needed = {name for found in store.checkpoints() for name in store.manifest(found).files}
        assert {path.name for path in folder.glob("data/*")} == needed
    assert outcomes == {earlier, earlier + 1}


def test_bytes_are_synced_before_they_are_named_and_names_before_bytes_go(tmp_path):
    store, calls = samerun.Store(tmp_path, retention=samerun.Retention(last=1)), []
    store.save(1, {"w": torch.ones(1)})

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in ("fsync", "replace", "unlink"):
            path = next(frame.f_locals[name] for name in ("path", "folder", "self") if name in frame.f_locals)
            calls.append(f"{function.__name__} {path.suffix or path.name}")

    sys.setprofile(watch)
    try:
        store.save(2, {"w": torch.ones(1)})
    finally:
        sys.setprofile(None)
    assert [call for call in calls if call != "unlink .partial"] == [
        *("fsync .safetensors", "fsync data"),
        *("fsync .partial", "replace .json", "fsync checkpoints"),
        *("unlink .json", "fsync checkpoints", "unlink .safetensors"),
    ]


def test_kills_at_random_moments_lose_nothing(tmp_path):
    def train(report, wait):
        store = samerun.Store(tmp_path, retention=POLICY)
        os.write(report, b"0\n")
        for step in itertools.count((restored_step(store) or 0) + 1):
            store.save(step, state_at(step), wait=wait)
            os.write(report, b"%d\n" % (step if wait else step - 1))

    chance, promised = random.Random(0), 0
    for kill in range(int(os.environ.get("SAMERUN_KILLS", 25))):
        reading, writing = os.pipe()
        pid = fork(lambda report=writing, wait=kill % 2: train(report, wait))
        os.close(writing)
        with open(reading) as reports:
            lines = [reports.readline() for _ in range(chance.randint(1, 3))]
            time.sleep(chance.uniform(0, 0.04))
            os.kill(pid, signal.SIGKILL)
            assert was_killed(pid)
            promised = max(promised, *map(int, lines + reports.readlines()))
        store = samerun.Store(tmp_path)
        assert (restored_step(store) or 0) >= promised
        for found in store.checkpoints():
            store.verify(found)
    assert promised > 0


class Lifetime(RuleBasedStateMachine):
    """The model knows which bytes were harmed, and so which checkpoints must still be sound."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.root = Path(self.folder.name)
        self.store = samerun.Store(self.root)
        self.step = 0
        self.needs = {}  # for each checkpoint, the byte ranges that it is made of
        self.harmed = set()
        self.held = set()
        self.promised = None  # the checkpoint that a restore must find

    def teardown(self):
        self.folder.cleanup()

    def sound(self, name):
        return not any(path == file and at in span for path, at in self.harmed for file, span in self.needs[name])

    def sound_ids(self):
        return [found.id for found in self.store.checkpoints() if self.sound(found.id)]

    def learn(self):
        for found in self.store.checkpoints():
            if found.id not in self.needs:
                manifest = self.store.manifest(found)
                spans = [(it.file, range(it.offset, it.offset + it.length)) for it in manifest.objects]
                spans += [(name, range(-1, file.header_length)) for name, file in manifest.files.items()]
                self.needs[found.id] = [*spans, (f"{found.id}.json", range(-1, 1 << 40))]
                self.promised = found.id

    def attempt(self, crash, work):
        if crash is None:
            work()
        else:
            killed_at_call(crash, work)
            self.store = samerun.Store(self.root)
        self.learn()

    @rule(wait=st.booleans(), crash=st.none() | st.integers(0, 22))
    def save(self, wait, crash):
        self.step += 1
        state = state_at(self.step)
        self.attempt(crash, lambda: (self.store.save(self.step, state, wait=wait), self.store.wait()))
        assert crash is not None or self.store.verify().step == self.step

    @precondition(lambda self: self.promised)
    @rule(last=st.integers(1, 3), crash=st.none() | st.integers(0, 12))
    def prune(self, last, crash):
        self.attempt(crash, lambda: self.store.prune(samerun.Retention(last=last)))

    @precondition(lambda self: self.promised)
    @rule()
    def hold(self):
        self.held.add(self.store.hold(self.promised))

    @precondition(lambda self: self.needs)
    @rule(which=st.integers(0, 50), where=st.floats(0, 0.999), cut=st.booleans())
    def damage(self, which, where, cut):
        paths = sorted([*self.root.glob("checkpoints/*"), *self.root.glob("data/*.safetensors")], reverse=True)
        path = paths[which % len(paths)]
        data = bytearray(path.read_bytes())
        at = int(where * len(data))
        if not data or (path.name, at) in self.harmed:
            return
        data[at] ^= 1
        path.write_bytes(data[:at] if cut else data)
        self.harmed.add((path.name, -1 if cut else at))
        self.promised = max(self.sound_ids(), default=None)

    @rule()
    def restore(self):
        self.store = samerun.Store(self.root)
        if self.promised or not self.needs:
            assert restored_step(self.store) == (self.promised and self.store.find(self.promised).step)
        else:
            with pytest.raises(Damaged):
                restored_step(self.store)

    @invariant()
    def nothing_is_lost(self):
        listed = {found.id for found in self.store.checkpoints()}
        assert self.held <= listed
        assert self.promised == max(self.sound_ids(), default=None)
        for name in self.sound_ids():
            self.store.verify(name)


TestLifetime = Lifetime.TestCase
TestLifetime.settings = settings(
    max_examples=int(os.environ.get("SAMERUN_LIFETIMES", 25)),
    stateful_step_count=25,
    deadline=None,
    derandomize=True,
    database=None,
)
