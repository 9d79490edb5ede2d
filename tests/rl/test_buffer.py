import itertools
import threading
from collections import Counter

import numpy as np
import pytest
import torch

from samerun import SamerunError, Store
from samerun.rl import RolloutBuffer


def fill(buffer, count, rollout=tuple):
    tasks = [buffer.next_task(0) for _ in range(count)]
    for task in tasks:
        buffer.finish(task, rollout(task))
    return tasks


def test_only_the_missing_rollouts_are_generated_again(tmp_path):
    before, after = (RolloutBuffer(group_size=3, groups_per_step=2, prompts=2) for _ in range(2))
    tasks = [before.next_task() for _ in range(5)]
    kept = {"logits": torch.ones(2, 3).bfloat16().T, "ids": np.arange(6).reshape(2, 3).T, "none": torch.ones(0, 2)}
    for task in tasks[0], tasks[2], tasks[4]:
        before.finish(task, kept | {"text": "password: hunter2", "reward": np.float32(0.5)})
    Store(tmp_path).save(0, {"buffer": before})
    Store(tmp_path).restore({"buffer": after})
    assert fill(after, 3) == [(0, 1), (1, 0), (1, 2)]
    first, second = after.select(0)
    assert (first.rollouts[1], second.rollouts[1]["reward"]) == ([0, 1], 0.5)
    for name, value in kept.items():
        back = first.rollouts[2][name]
        assert (type(back), back.dtype, back.shape) == (type(value), value.dtype, value.shape) and (back == value).all()


@pytest.mark.parametrize(("sampler", "expected"), [("windowed", [1]), ("weight_fifo", None), ("in_order", None)])
def test_only_the_windowed_sampler_passes_a_straggler_and_later_evicts_it(sampler, expected):
    buffer = RolloutBuffer(group_size=1, groups_per_step=1, sampler=sampler, lag=1)
    straggler = buffer.next_task()
    fill(buffer, 1)
    with pytest.raises(TimeoutError):
        buffer.next_task(0)
    if expected is None:
        with pytest.raises(TimeoutError):
            buffer.select(0)
        buffer.retry(straggler)
        assert fill(buffer, 1) == [straggler] and buffer.select(0)[0].id == 0
        return
    for group in 1, 2, 3:
        assert [one.id for one in buffer.select(0)] == [group]
        buffer.advance()
        fill(buffer, 1)
    buffer.finish(straggler, "too late")
    assert list(buffer.held()) == [4]


@pytest.mark.parametrize("sampler", ["windowed", "weight_fifo", "in_order"])
def test_every_cut_taken_while_generators_run_resumes_with_the_rest(sampler):
    def train(state=None, save=lambda buffer: None):
        buffer, trained = RolloutBuffer(group_size=2, groups_per_step=3, sampler=sampler, lag=lag, prompts=40), []
        if state:
            buffer.load_state_dict(state)

        def generate():
            while task := buffer.next_task():
                buffer.finish(task, task)
                save(buffer)

        for thread in (threads := [threading.Thread(target=generate) for _ in range(3)]):
            thread.start()
        while groups := buffer.select():
            assert all(group.rollouts == [[group.id, 0], [group.id, 1]] for group in groups)
            assert all(buffer.version - group.version <= lag for group in groups)
            trained.append([group.id for group in groups])
            buffer.advance()
        for thread in threads:
            thread.join()
        return trained

    lag, states = 20 if sampler == "windowed" else 2, []
    steps = train(save=lambda buffer: states.append(buffer.state_dict()))
    assert len(states) == 80
    for state in states:
        assert Counter(itertools.chain(*steps[: state["version"]], *train(state))) == Counter(range(40))


def test_a_save_writes_only_what_is_new_and_keeps_little_of_what_is_gone(tmp_path):
    buffer, store, sizes = RolloutBuffer(group_size=1, groups_per_step=60, lag=1), Store(tmp_path), [0]
    for step, count in enumerate((80, 4)):
        fill(buffer, count, lambda task: np.random.default_rng(task).bytes(1 << 16))
        store.save(step, {"buffer": buffer})
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*.*")))
    assert 4 << 16 < sizes[2] - sizes[1] < 6 << 16
    buffer.select(0)
    buffer.advance()
    assert sum(map(len, buffer.state_dict()["segments"])) < 25 << 16


def test_misuse_is_named_and_a_generators_error_reaches_the_trainer():
    buffer = RolloutBuffer(group_size=2, groups_per_step=1)
    for mistake, slug in (
        (lambda: RolloutBuffer(group_size=0, groups_per_step=1), "bad-argument"),
        (lambda: RolloutBuffer(group_size=1, groups_per_step=1, sampler="fifo"), "bad-argument"),
        (lambda: RolloutBuffer(group_size=3, groups_per_step=1).load_state_dict(buffer.state_dict()), "state-mismatch"),
        (lambda: buffer.finish(buffer.next_task(), object()), "unsupported-value"),
        (lambda: buffer.load_state_dict(buffer.state_dict()), "bad-argument"),
        (lambda: buffer.evict([7]), "bad-argument"),
        (buffer.advance, "bad-argument"),
    ):
        with pytest.raises(SamerunError, match=slug):
            mistake()
    buffer.close(MemoryError())
    assert buffer.next_task() is None
    with pytest.raises(MemoryError):
        buffer.select()
