import math

import torch

import samerun
from samerun import Metric, Retention

FROZEN = 1 << 18


def test_by_default_nothing_is_deleted(store, job, steps):
    job().train(store, range(5))
    assert store.prune() == []
    assert steps(store) == [0, 1, 2, 3, 4]


def test_last_best_every_and_held_are_kept(tmp_path, job, steps, refused):
    store, live = samerun.Store(tmp_path, retention=Retention(last=2, best=1, every=5)), job()
    for step, accuracy in enumerate([0.1, 0.2, 0.9, math.nan, 0.3, 0.2, 0.1, 0.1, 0.1], 1):
        live.train(store, [step], metrics={"accuracy": Metric(accuracy, "val", better="higher")})
        if step == 2:
            store.hold(2, "in the paper")
    assert steps(store) == [2, 3, 5, 8, 9]
    assert len(list(tmp_path.glob("data/*"))) == 5
    with refused("held"):
        store.delete(2)
    store.release(2)
    store.delete(2)
    assert steps(store) == [3, 5, 8, 9]


def test_the_last_sound_checkpoint_is_never_deleted(store, job, files, steps, refused):
    job().train(store, [1, 2, 3, 4])
    files.flip(files.data(3))
    files.flip(files.data(4))
    store.prune(Retention(last=1))
    assert steps(store) == [2, 3, 4]
    with refused("last-checkpoint"):
        store.delete(2)


def test_weights_alone_do_not_displace_the_last_training_state(tmp_path, job, steps):
    store = samerun.Store(tmp_path, retention=Retention(last=1))
    job().train(store, [1, 2]).train(store, [3, 4], capability="weights_only")
    assert steps(store) == [2, 4]


def test_unchanged_tensors_are_written_once_and_outlive_their_first_checkpoint(tmp_path, job, files):
    store = samerun.Store(tmp_path, retention=Retention(last=2))
    trained, resumed = job(frozen=FROZEN).train(store, [1, 2, 3, 4]), job(seed=1, frozen=FROZEN)
    assert files.data_length() < 1.1 * 4 * FROZEN
    assert samerun.Store(tmp_path).restore(resumed.state) == 4
    assert resumed.weights() == trained.weights()


def test_a_change_is_judged_by_content(store):
    table, restored = torch.zeros(FROZEN), torch.ones(FROZEN)
    store.save(1, {"table": table})
    table.numpy()[-1] = -0.0  # unseen by torch's version counter, and by ==
    store.save(2, {"table": table})
    store.restore({"table": restored})
    assert restored.signbit().nonzero().tolist() == [[FROZEN - 1]]


def test_a_save_does_not_build_on_damaged_bytes(store, job, files, caplog):
    live = job(frozen=FROZEN).train(store, [1])
    files.flip(files.data(1), 2 * FROZEN)
    live.train(store, [2])
    assert "[damaged]" in caplog.text
    assert store.verify().step == 2


def test_a_quota_is_applied_before_the_write(tmp_path, files, refused, steps):
    phases = []
    store = samerun.Store(tmp_path, quota=10 * FROZEN, on_phase=lambda phase, step: phases.append(phase))
    store.save(1, {"w": torch.randn(FROZEN)})
    leftover = tmp_path / "data" / f"00000002-step2-{'0' * 16}-r0-0.safetensors"
    leftover.write_bytes(bytes(4 * FROZEN))
    store.save(2, {"w": torch.randn(FROZEN)})
    assert not leftover.exists()
    with refused("quota"):
        store.save(3, {"w": torch.randn(FROZEN)})
    assert (phases[-2:], steps(store)) == (["serialising", "failed"], [1, 2])


def test_an_archive_stands_alone(tmp_path, job, steps, refused):
    store = samerun.Store(tmp_path / "hot", retention=Retention(last=1, archive=tmp_path / "cold"))
    live = job(frozen=FROZEN).train(store, [1, 2])
    expected = live.weights()
    live.train(store, [3])
    archive, resumed = samerun.Store(tmp_path / "cold"), job(seed=1, frozen=FROZEN)
    assert (steps(store), steps(archive)) == ([3], [1, 2])
    assert archive.restore(resumed.state) == 2
    assert resumed.weights() == expected
    job().train(other := samerun.Store(tmp_path / "other"), [1])
    with refused("foreign-checkpoint"):
        other.archive(1, tmp_path / "cold")


def test_nothing_is_deleted_while_the_archive_is_out_of_reach(tmp_path, job, steps, caplog):
    (tmp_path / "file").touch()
    store = samerun.Store(tmp_path / "hot", retention=Retention(archive=tmp_path / "file" / "cold"))
    job().train(store, [1, 2])
    assert steps(store) == [1, 2]
    assert "[prune-failed]" in caplog.text


def test_a_reader_whose_checkpoint_is_pruned_moves_to_the_newer_one(tmp_path, job, caplog):
    writer = samerun.Store(tmp_path, retention=Retention(last=1))
    live = job().train(writer, [1])
    reader = samerun.Store(tmp_path, on_phase=lambda phase, step: step == 1 and live.train(writer, [2]))
    assert reader.restore(job().state) == 2
    assert not caplog.text


def test_a_rollback_keeps_its_lineage_and_never_falls_forward(store, job, files, steps):
    job().train(store, [1, 2, 3])
    second, third = store.find(2).id, store.find(3).id
    store.rollback(2)
    assert (store.manifest().parent, store.manifest().rolled_back_from) == (second, third)
    assert store.restore(job().state) == 2
    files.flip(files.data(2))
    assert store.restore(job().state) == 1
    assert steps(store) == [1, 2, 3, 2]


def test_an_abandoned_checkpoint_stays_abandoned_after_pruning(store, job):
    live = job().train(store, [1, 5])
    store.hold(5)
    store.restore(live.state, 1)
    live.train(store, [2, 6])
    assert store.manifest(2).parent == store.find(1).id
    store.prune(Retention(last=1))
    assert [(it.step, "abandoned" in it.marks) for it in store.checkpoints()] == [(5, True), (6, False)]


def test_a_metric_competes_only_under_its_own_protocol(tmp_path, job):
    scores = [(0.5, "val"), (0.6, "val"), (0.9, "harder"), (math.nan, "new"), (0.5, "val"), (0.4, "val")]
    saved = [
        samerun.Store(tmp_path).save_if_better(step, job().state, "loss", Metric(*score))
        for step, score in enumerate(scores)
    ]
    assert saved == [True, False, True, False, False, True]
    assert samerun.Store(tmp_path).best("loss", "harder").step == 2
