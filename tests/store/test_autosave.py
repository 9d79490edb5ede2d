import os
import signal
import subprocess
import sys

import pytest

import samerun

JOB = """
import os, sys, samerun
loader = samerun.DataLoader(range(40), num_workers=2)
with samerun.Autosave(samerun.Store(sys.argv[1]), {"data": loader}, wait=False) as autosave:
    batches = iter(loader)
    for step in range(1, 5):
        if step == 3:
            os.system("kill -TERM 0")
        for _ in range(8):  # more than the workers have ready
            next(batches)
        autosave.step(step)
"""


@pytest.mark.parametrize(
    ("period", "saved"), [({"steps": 2}, [2, 4]), ({"seconds": 1e-9}, [1, 2, 3, 4]), ({"seconds": 1e9}, [])]
)
def test_it_saves_by_steps_or_by_seconds(store, job, steps, period, saved):
    with samerun.Autosave(store, job().state, wait=False, **period) as autosave:
        assert [step for step in range(1, 5) if autosave.step(step)] == saved
    assert steps(store) == saved


@pytest.mark.skipif(sys.platform != "linux", reason="workers outlast a signal to the group only on Linux")
def test_a_signal_to_the_whole_group_saves_at_the_end_of_the_step(tmp_path, store, steps):
    done = subprocess.run([sys.executable, "-c", JOB, tmp_path], start_new_session=True, timeout=600)
    assert (done.returncode, steps(store)) == (128 + signal.SIGTERM, [3])


def test_a_signal_after_the_last_step_goes_to_the_earlier_handler(store, job):
    received = []
    original = signal.signal(signal.SIGUSR1, lambda number, frame: received.append(number))
    with samerun.Autosave(store, job().state, signals=[signal.SIGUSR1]):
        os.kill(os.getpid(), signal.SIGUSR1)
        assert received == []
    signal.signal(signal.SIGUSR1, original)
    assert received == [signal.SIGUSR1]
