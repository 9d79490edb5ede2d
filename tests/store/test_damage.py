import contextlib
import os
import resource
import subprocess
import sys

import pytest
import torch

import samerun
from samerun.store.problems import Damaged
from samerun.store.restoring import LARGEST_UNDO

HARMS = {
    "flip first": lambda files, path: files.flip(path, 0),
    "flip early": lambda files, path: files.flip(path, 40),
    "flip last": lambda files, path: files.flip(path),
    "cut": lambda files, path: os.truncate(path, path.stat().st_size - 1),
    "empty": lambda files, path: os.truncate(path, 0),
    "grow": lambda files, path: path.write_bytes(path.read_bytes() + b"x"),
}


@pytest.mark.parametrize("target", ["manifest", "data"])
@pytest.mark.parametrize("harm", HARMS)
def test_damage_falls_back_loudly_and_is_kept(tmp_path, store, job, files, caplog, target, harm):
    control = job().train(store, [1])
    expected = control.step()
    store.save(2, control.state)
    HARMS[harm](files, path := getattr(files, target)(2))
    store, resumed = samerun.Store(tmp_path, retention=samerun.Retention(last=1)), job(seed=1)
    assert store.restore(resumed.state) == 1
    assert resumed.step() == expected
    assert "step2" in caplog.text
    resumed.train(store, [2, 3])
    assert path.exists()
    assert [(it.step, "damaged" in it.marks) for it in store.checkpoints()] == [(2, True), (3, False)]


def test_any_flipped_byte_of_a_signed_manifest_is_damage(tmp_path, files):
    store = samerun.Store(tmp_path, key=b"sixteen bytes or more")
    store.save(1, {"w": torch.ones(1)}, capability="weights_only")
    for at in range(files.manifest(1).stat().st_size):
        files.flip(files.manifest(1), at)
        with pytest.raises(Damaged):
            store.verify()
        files.flip(files.manifest(1), at)


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it["objects"].pop(0),
        lambda it: it["objects"][1].update(offset=1 << 40),
        lambda it: it["objects"][1].update(digests=[]),
        lambda it: it["files"].update({"../../outside": next(iter(it["files"].values()))}),
    ],
)
def test_a_manifest_that_does_not_add_up_is_damage(store, job, files, change):
    job().train(store, [1, 2])
    files.forge(2, lambda envelope: change(envelope["manifest"]))
    assert store.restore(job().state) == 1


def test_with_nothing_sound_it_raises_and_leaves_the_state_alone(store, job, files, refused):
    job().train(store, [1, 2])
    files.flip(files.data(1))
    files.data(2).unlink()
    live = job(seed=1)
    live.model[0].weight.data = live.model[0].weight.T.contiguous().T  # strided, so read another way
    with refused("no-sound-checkpoint", "missing"):
        store.restore(live.state)
    assert live.weights() == job(seed=1).weights()


def test_a_large_half_loaded_state_cannot_be_trained_on(store, files, refused):
    state = {"w": torch.zeros(LARGEST_UNDO // 4 + 1)}
    store.save(1, state)
    files.flip(files.data(1), LARGEST_UNDO // 2)
    with refused("no-sound-checkpoint"):
        store.restore(state)
    assert state["w"].isnan().all()
    with refused("half-loaded"):
        store.save(2, state)
    files.data(1).unlink()


def test_a_lost_manifest_falls_back_loudly(store, job, files, caplog):
    job().train(store, [1, 2])
    files.manifest(2).unlink()
    assert store.restore(job().state) == 1
    assert "Step 2 has no manifest" in caplog.text


def test_a_store_that_lost_its_manifests_is_not_empty(store, job, files, refused):
    job().train(store, [1])
    files.manifest(1).unlink()
    with refused("no-sound-checkpoint", "gone"):
        store.restore(job().state)
    with refused("no-sound-checkpoint"):
        store.prune()
    assert files.data(1).exists()


def test_a_named_checkpoint_has_no_fallback(store, job, files, refused):
    job().train(store, [1, 2])
    files.flip(files.data(2))
    with refused("damaged"):
        store.restore(job().state, 2)


@contextlib.contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        yield {"w": torch.zeros(1 << 22)}
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_save_leaves_a_record_and_no_checkpoint(store, job, files, steps):
    job().train(store, [1])
    before = files.data_length()
    with full_disk() as too_large, pytest.raises(OSError, match="too large"):
        store.save(2, too_large)
    assert (steps(store), files.data_length()) == ([1], before)
    assert [(it.step, it.phase) for it in store.failures().values()] == [(2, "writing")]
    job().train(store, [2])


def test_a_failed_background_save_raises_in_the_loop(store, job, refused):
    with full_disk() as too_large:
        store.save(1, too_large, wait=False)
        with refused("background-save-failed", "step 1"):
            job().train(store, [2])


@pytest.mark.parametrize(("quota", "status", "saved"), [("1e12", 0, [1]), ("1", 1, [])])
def test_a_script_that_ends_during_a_background_save_tells_the_truth(tmp_path, store, steps, quota, status, saved):
    script = f"""
import samerun, threading, torch
ending = threading.Event()
on_phase = lambda phase, step: phase == "serialising" and ending.wait()
store = samerun.Store({str(tmp_path)!r}, quota={quota}, read_back="all", on_phase=on_phase)
store.save(1, dict(w=torch.ones(1 << 22)), wait=False)
threading._register_atexit(ending.set)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, steps(store)) == (status, saved), done.stderr
    assert ("[background-save-failed]" in done.stderr) == bool(status)


def test_the_phases_come_in_order_and_nothing_is_listed_early(tmp_path, job, steps):
    seen = []
    store = samerun.Store(tmp_path, on_phase=lambda phase, step: seen.append((phase, steps(store))))
    store.restore(job().train(store, [1]).state)
    early = [(phase, []) for phase in ("capturing", "serialising", "writing", "verifying")]
    assert seen == early + [(phase, [1]) for phase in ("available", "restoring", "resumed")]


@pytest.mark.parametrize(("read_back", "harm"), [("reused", "cut"), ("all", "flip last")])
def test_bytes_spoiled_during_a_save_are_not_published(tmp_path, job, files, refused, read_back, harm):
    def spoil(phase, step):
        if phase == "verifying":
            HARMS[harm](files, files.data(step))

    store = samerun.Store(tmp_path, read_back=read_back, on_phase=spoil)
    with refused("damaged"):
        job().train(store, [1])
    assert store.is_empty()
