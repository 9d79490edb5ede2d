"""Buffers for the scenario matrix: one that saves only committed groups, worse ones, and samerun's own."""

import json
import pickle

from samerun.rl import Adapter, RolloutBuffer
from samerun.rl.buffer import Task


class Committed(Adapter):
    def __init__(self, sampler, lag, group_size):
        self.sampler, self.ready = sampler, {}

    def reserve(self, group, version, target_step):
        self.ready[group] = False

    async def commit(self, group):
        self.ready[group] = True

    def select(self, groups):
        self.ready = {group: ready for group, ready in self.ready.items() if group not in groups}

    evict = select

    def index(self):
        return self.rows()

    def rows(self):
        return [group for group, ready in self.ready.items() if ready]

    def save(self, folder):
        (folder / "saved").write_text(json.dumps([self.index(), self.rows()]))

    def restore(self, folder):
        self.ready = dict.fromkeys(json.loads((folder / "saved").read_text())[0], True)
        return self.ready

    def stored(self, folder):
        return json.loads((folder / "saved").read_text())[1]


class WindowedOnly(Committed):
    def index(self):
        return self.rows() if self.sampler == "windowed" else []


class Forgetful(Committed):
    def select(self, groups):
        pass


class InMemory(Committed):
    kept = ()

    def save(self, folder):
        InMemory.kept = list(self.ready)

    def restore(self, folder):
        return self.kept

    stored = Adapter.stored


class Broken(Committed):
    def restore(self, folder):
        raise OSError("no such index")


class Ours(Adapter):
    """Without a store, whose torch makes each fork slow. It asks for every finished rollout back, too."""

    def __init__(self, sampler, lag, group_size):
        self.buffer = RolloutBuffer(sampler=sampler, lag=lag, group_size=group_size, groups_per_step=3)

    def reserve(self, group, version, target_step):
        self.buffer.cursor = group
        assert self.buffer.reserve(version, target_step) == group

    def finish(self, group, rollout):
        self.buffer.finish(Task(group, rollout), [group, rollout])

    def select(self, groups):
        for group in self.buffer.select(groups=groups):
            assert all(rollout == [group.id, number] for number, rollout in enumerate(group.rollouts))
        self.buffer.advance()

    def evict(self, groups):
        self.buffer.evict(groups, "in the scenario")

    def save(self, folder):
        (folder / "saved").write_bytes(pickle.dumps((self.buffer.state_dict(), self.buffer.held())))

    def restore(self, folder):
        state, finished = pickle.loads((folder / "saved").read_bytes())
        self.buffer.load_state_dict(state)
        assert self.buffer.held() == finished
        return self.buffer.held()
