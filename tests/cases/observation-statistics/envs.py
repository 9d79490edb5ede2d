import numpy as np


class Puck:
    """Push a sliding puck to the origin."""

    def reset(self, seed):
        self.body = np.random.default_rng(seed).normal([3.0, 0.0], [2.0, 0.3])
        self.age = 0
        return self.body.copy()

    def step(self, action):
        self.body[1] += 0.2 * (action - 1)
        self.body[0] += self.body[1]
        self.age += 1
        return self.body.copy(), -abs(self.body[0]), self.age == 8


class RunningMoments:
    __slots__ = ("count", "mean", "spread")

    def __init__(self, size):
        self.count, self.mean, self.spread = 1, np.zeros(size), np.ones(size)

    def standardize(self, sample):
        self.count += 1
        gap = sample - self.mean
        self.mean += gap / self.count
        self.spread += gap * (sample - self.mean)
        return (sample - self.mean) / np.sqrt(self.spread / self.count)


class Normalized:
    def __init__(self, env):
        self.env = env
        self.moments = RunningMoments(2)

    def reset(self, seed):
        return self.moments.standardize(self.env.reset(seed))

    def step(self, action):
        observation, reward, done = self.env.step(action)
        return self.moments.standardize(observation), reward, done
