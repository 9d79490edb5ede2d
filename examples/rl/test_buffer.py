"""The scenario matrix on samerun's own buffer, saved through a store: pytest examples/rl/test_buffer.py"""

from samerun import Store
from samerun.rl import Adapter, RolloutBuffer, generated, matrix
from samerun.rl.buffer import Task


class Ours(Adapter):
    def __init__(self, sampler, lag, group_size):
        self.buffer = RolloutBuffer(sampler=sampler, lag=lag, group_size=group_size, groups_per_step=3)
        self.store = None

    def reserve(self, group, version, target_step):
        self.buffer.cursor = group
        self.buffer.reserve(version, target_step)

    def finish(self, group, rollout):
        self.buffer.finish(Task(group, rollout), {"tokens": [group, rollout]})

    def select(self, groups):
        self.buffer.select(groups=groups)
        self.buffer.advance()

    def evict(self, groups):
        self.buffer.evict(groups)

    def save(self, folder):
        (self.store or Store(folder)).save(self.buffer.version, {"buffer": self.buffer})

    def restore(self, folder):
        self.store = Store(folder)
        self.store.restore({"buffer": self.buffer})
        return self.buffer.held()


test_matrix = matrix(Ours)
test_generated = generated(Ours, examples=20)
