"""100,000 steps of a loop that needs no framework, and so is quick. Its resume loses the state of `random`."""

import pickle
import random
import sys
from pathlib import Path

from samerun import adapt

random.seed(0)
path = Path(sys.argv[1], "last.pkl")
weights, start = pickle.loads(path.read_bytes()) if path.exists() else ([0.0], 0)
for step in range(start, 100_000):
    x = random.gauss()
    adapt.begin_step(weights, batch=[x])
    error = weights[0] * x - x - random.gauss(0, 0.1)
    weights = [weights[0] - 1e-4 * error * x]
    adapt.end_step(weights, loss=error**2)
    if (step + 1) % 45_000 == 0:
        path.write_bytes(pickle.dumps((weights, step + 1)))
